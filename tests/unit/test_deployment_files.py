"""The files in deployments/ fit together."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from commands import ROOT
from ruamel.yaml import YAML

DEPLOYMENTS = ROOT / "deployments"


def documents(path):
    return list(YAML(typ="safe").load_all(path))


def test_rays_launcher_accepts_the_hosts_file():
    code = """
import json, sys, yaml
from ray.autoscaler._private.util import prepare_config, validate_config
validate_config(config := prepare_config(yaml.safe_load(sys.stdin)))
print(json.dumps(config))
"""
    text = (DEPLOYMENTS / "hosts.yaml").read_text()
    config = json.loads(subprocess.check_output([sys.executable, "-c", code], input=text, text=True))
    [hosts] = config["available_node_types"].values()
    assert hosts["min_workers"] == len(config["provider"]["worker_ips"])  # Else the autoscaler stops idle ones.
    for key in ("setup_commands", "head_start_ray_commands", "worker_start_ray_commands"):
        subprocess.run(["bash", "-n"], input="\n".join(config[key]), text=True, check=True)  # It only parses them.


def test_the_manifests_parts_fit_together_and_fit_the_pinned_ray():
    cluster, claim, policy = documents(DEPLOYMENTS / "kubernetes" / "raycluster.yaml")
    assert f"ray=={cluster['spec']['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()
    assert policy["spec"]["podSelector"]["matchLabels"] == {"ray.io/cluster": cluster["metadata"]["name"]}

    def volume_under(group, variable):
        pod = group["template"]["spec"]
        [container] = pod["containers"]
        [path] = [Path(each["value"]) for each in container["env"] if each["name"] == variable]
        [name] = [each["name"] for each in container["volumeMounts"] if path.is_relative_to(each["mountPath"])]
        return next(volume for volume in pod["volumes"] if volume["name"] == name)

    results = volume_under(cluster["spec"]["headGroupSpec"], "BENCHLOOM_RESULTS")
    assert results["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
    assert "emptyDir" in volume_under(cluster["spec"]["workerGroupSpecs"][0], "BENCHLOOM_CACHE")


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
@pytest.mark.parametrize("name", ["actions", "comment", "nightly"])
def test_actionlint_accepts_the_workflow(name):
    linted = subprocess.run(["actionlint", DEPLOYMENTS / f"github-{name}.yml"], capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr


def test_the_image_has_the_wget_with_which_kuberay_probes_a_pod():
    text = (DEPLOYMENTS / "kubernetes" / "Dockerfile").read_text()
    assert "wget" in text.partition("apt-get install")[2].partition("&&")[0].split()
