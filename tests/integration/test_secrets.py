"""A campaign's secrets reach its trials, and nothing that is stored or shown."""

import json
from pathlib import Path

import pytest
from commands import benchloom, write_campaign
from fleets import command, store
from noisy_runs import case
from stores import everything_in

from benchloom._analysis.verdicts.compare import compare
from benchloom._campaign.cases import case_id
from benchloom._campaign.fingerprint import fingerprint
from benchloom._campaign.plan import load_plan
from benchloom._core import masking
from benchloom._core.errors import InputError
from benchloom._runs.origin import Origin
from benchloom._runs.request import checked_request
from benchloom._runs.run import recording

OLD, NEW = "swordfish-4711", "marlin-0815-x"


def campaign(step=None, **keys):
    return str(write_campaign(Path.cwd(), {"s": {"kind": "command", "run": ["true"]} | (step or {})}, **keys))


def begun(file, *settings):
    """A run with no trial yet, of a process that has since ended."""
    request = checked_request(file, list(settings), [f"api_key={OLD}"], None, Path("results"), None, None)
    origin = Origin(request.order, fingerprint(request.plan, request.inputs), [], {})
    with recording(Path("results").absolute(), request.plan, [], origin) as run:
        masking.forget()
    return run.folder


def resumed(*settings):
    request = checked_request(None, list(settings), [], None, Path("results").absolute(), "latest", None)
    return request.plan.steps[0].cases[0].config


def test_a_program_gets_its_secrets_and_what_it_prints_of_them_is_masked():
    script = f'test "$1$PLAIN" = {NEW[:3]}"{NEW[3:]}"a-third-1 && echo right; echo "$1 $HF_TOKEN $PLAIN" >&2; exit 3'
    settings = [f"run={json.dumps(['sh', '-c', script, '--token', NEW])}", f"env.HF_TOKEN={OLD}", "secrets=[PLAIN]"]
    options = [word for setting in settings for word in ("--set", setting)]
    done = benchloom("trial", "command", *options, "--tag", f"url=https://me:{OLD}@a", env={"PLAIN": "a-third-1"})
    stored, shown = everything_in("results"), done.stdout + done.stderr
    assert "said: [hidden] [hidden] [hidden]" in stored
    assert "\nright\n" in stored + shown
    assert [secret for secret in (OLD, NEW, " a-third-1") if secret in stored + shown] == []


def test_a_secret_that_is_printed_in_pieces_or_cut_by_the_error_leaves_no_part():
    # Either stream may be passed on first, so each ends its line.
    script = 'printf "%.5s" "$PLAIN"; sleep 0.6; echo "${PLAIN#?????}"; printf "$PLAIN %0391d\\n" 0 >&2; exit 1'
    options = ["--set", f"run={json.dumps(['sh', '-c', script])}", "--set", "secrets=[PLAIN]"]
    done = benchloom("trial", "command", *options, env={"PLAIN": OLD})
    assert "\n[hidden]\n" in done.stderr
    assert [part for part in (OLD[:5], OLD[-6:]) if part in everything_in("results") + done.stderr] == []


@pytest.mark.parametrize("secret", ["$uper_secret", "`q8Zr2mP0xw", "{hunter}", "$mango"])
def test_a_named_secret_is_masked_though_it_looks_like_a_reference(monkeypatch, secret):
    monkeypatch.setenv("PLAIN", secret)
    env = load_plan(campaign(secrets=["PLAIN"])).steps[0].cases[0].config.env
    assert (env, masking.masked(env)) == ({"PLAIN": secret}, {"PLAIN": "[hidden]"})
    assert masking.masked_text(f"it said {secret}") == "it said [hidden]"


def test_the_error_for_a_duplicate_key_quotes_neither_value():
    Path("twice.yaml").write_text(f"env:\n  HF_TOKEN: {OLD}\n  HF_TOKEN: {NEW}\n")
    with pytest.raises(InputError, match=r'line 3 is not valid YAML: found duplicate key "HF_TOKEN"\. Check'):
        load_plan("twice.yaml")


def test_secrets_come_from_the_commands_environment_and_go_only_to_the_steps_that_name_them(monkeypatch):
    steps = {"a": {"kind": "gemm", "secrets": ["OWN"]}, "b": {"kind": "gemm"}}
    file = str(write_campaign(Path.cwd(), steps, secrets=["SHARED"]))
    monkeypatch.setenv("SHARED", "1")
    with pytest.raises(InputError, match=r"steps\.a\.secrets: the variable OWN is not set"):
        load_plan(file)
    monkeypatch.setenv("OWN", NEW)
    envs = [step.cases[0].config.env for step in load_plan(file).steps]
    assert envs == [{"SHARED": "1", "OWN": NEW}, {"SHARED": "1"}]
    assert masking.masked(envs[0]) == {"SHARED": "[hidden]", "OWN": "[hidden]"}


@pytest.mark.parametrize(
    ("step", "keys"),
    [
        ({"run": f"x --token {OLD}"}, {}),
        ({"env": [f"HF_TOKEN={OLD}"]}, {}),
        ({"runtime_env": {"env_vars": {"HF_TOKEN": OLD, "A": []}}}, {}),
        ({"args": ["--token", OLD]}, {}),
        ({"matrix": {"env.HF_TOKEN": [OLD]}, "baseline": {"env.HF_TOKEN": NEW}}, {}),
        ({}, {"secrets": [OLD]}),
    ],
)
def test_a_refusal_quotes_no_secret(step, keys):
    with pytest.raises(InputError) as refusal:
        load_plan(campaign(step, **keys))
    assert OLD not in str(refusal.value)


def test_secrets_in_a_matrix_give_separate_cases_whose_ids_outlast_a_rotation():
    def cases(*tokens):
        matrix = {"env.HF_TOKEN": tokens, "env.MAX_TOKENS": ["5"]}
        return load_plan(campaign({"matrix": matrix, "baseline": {"env.HF_TOKEN": tokens[1]}})).steps[0].cases

    first, second = cases(OLD, NEW)
    assert (first.config.env["HF_TOKEN"], second.config.env["HF_TOKEN"]) == (OLD, NEW)
    assert second.label == "s[env.HF_TOKEN=[hidden-2], env.MAX_TOKENS=5]"
    assert first.baseline == second.id != first.id
    assert masking.masked(second.params) == second.params
    assert [each.id for each in cases("c", "d")] == [first.id, second.id]
    assert OLD not in command("run", "campaign.yaml", "--dry-run", "--set", f"steps.s.env.HF_TOKEN={OLD}").stdout
    [plain] = load_plan(campaign({"matrix": {"env.MAX_TOKENS": ["5"]}})).steps[0].cases
    assert plain.id == case_id("s", {"env.MAX_TOKENS": "5"})


def with_token(token, tokens="5"):
    Path("requirements.txt").write_text(f"--index-url https://me:{token}@127.0.0.1/simple\n")
    step = {"run": ["x", "--token", token, "--max-tokens", tokens], "runtime_env": {"pip": "requirements.txt"}}
    return campaign(step, env={"HF_TOKEN": token})


@pytest.mark.parametrize("is_older", [False, True])
def test_a_run_resumes_with_a_rotated_token_but_not_with_other_settings(is_older):
    run = begun(with_token(OLD))
    assert OLD not in everything_in(run)
    if is_older:
        text = (run / "plan.json").read_text()
        (run / "plan.json").write_text(text.replace("[hidden]@", f"me:{OLD}@").replace("[hidden]", OLD))
    with_token(NEW)
    assert resumed("env.WANDB_API_KEY=added").env == {"HF_TOKEN": NEW, "WANDB_API_KEY": "added"}
    with_token(NEW, tokens="6")
    with pytest.raises(InputError, match=r'"\[hidden\]", "--max-tokens", "5"\], and is now .*"6"'):
        resumed()


def test_a_resume_asks_for_a_secret_that_was_given_with_set(monkeypatch):
    run = begun(campaign(), f"env.MY_TOKEN={OLD}", f"steps.s.run=[x, --password, {OLD}]", "seed=3")
    assert OLD not in everything_in(run)
    with pytest.raises(InputError, match=r"--set env\.MY_TOKEN had a secret"):
        resumed()
    monkeypatch.setenv("MY_TOKEN", NEW)
    config = resumed(f"steps.s.run=[x, --password, {NEW}]")
    assert (config.env, config.run[2], config.seed) == ({"MY_TOKEN": NEW}, NEW, 3)


@pytest.mark.parametrize(("tokens", "verdict"), [("5", "same"), ("6", "incomparable")])
def test_an_older_run_that_stored_its_secrets_compares_without_showing_them(tokens, verdict):
    def run(token, plain, tokens):
        config = {"run": ["x", "--token", token, "--max-tokens", tokens], "env": {"PLAIN": plain}}
        return store(*case("a", config=config, params={"env.HF_TOKEN": token})).folder

    older, newer = run(OLD, NEW, "5"), run("[hidden]", "[hidden]", tokens)
    assert OLD in everything_in(older)
    for comparison in (compare(older, newer), compare(newer, older)):
        assert ([row.verdict for row in comparison.rows], comparison.differences) == ([verdict], [])
        assert OLD not in comparison.markdown()
