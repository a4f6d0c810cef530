"""What counts as a secret, and what must stay visible."""

import json
import shlex
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchloom._core import masking
from benchloom._core.errors import InputError, shortened
from benchloom._core.masking import masked, masked_text
from benchloom._store.log import Log

S = "swordfish-4711"
RANDOM = "9f8A7c6d5e4B3a2f"


@pytest.mark.parametrize(
    "settings",
    [
        *({name: S} for name in ("HF_TOKEN", "hfToken", "WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD")),
        *({name: S} for name in ("MYSQL_PWD", "DB_PASS", "GITHUB_PAT", "OPENAI_KEY", "TOKEN_PROD", "client_secret")),
        {"env.HF_TOKEN": [S, "another"]},
        {"args": {"headers": {"Authorization": f"Bearer {S}"}}},
        {"PIP_INDEX_URL": f"https://me:{S}@pypi.example/simple"},
        {"pip": [f"--extra-index-url https://me:{S}@pypi.example", "torch"]},
        {"pip": [f"git+https://{S}@git.example/a.git"]},
        {"REDIS": f"redis://:{S}@localhost"},
        {"OTEL_HEADERS": f"api-key={S},team=a"},
        {"run": ["x", "--token", S]},
        {"run": ["x", f"--api-key={S}"]},
        {"run": ["x", f"--define=token={S}"]},
        {"run": ["x", "--hf_token", S]},
        {"run": ["java", f"-Dtoken={S}"]},
        {"run": ["sh", "-c", f"x --token \\\n\t{S}"]},
        {"run": ["env", f"HF_TOKEN={S}", "x"]},
        {"run": ["curl", "-H", f"Authorization: Bearer {S}"]},
        {"run": ["curl", "-H", f"Authorization: Basic {S}"]},
        {"run": ["curl", "-H", f"X-Api-Key: {S}"]},
        {"run": ["curl", "-H", f"Authorization: Api-Key {S}"]},
        {"run": ["curl", "-u", f"me:{S}"]},
        {"run": ["curl", f"--user=me:{S}"]},
        {"run": ["x", "--config", json.dumps({"api_keys": [S]})]},
        {"DSN": f"Server=db;Uid=me;Pwd={S};"},
        {"settings": f"user     = me\npassword =   {S}"},
        {"settings": f"password:\t  {S}"},
        {"NOTIFY": f"https://hooks.slack.com/services/{S}"},
        *({name: S} for name in ("COSMOS_PRIMARY_KEY", "JWT", "AUTH_HEADER")),
        {"run": ["curl", f"https://a.example/?n=1&access_token={S}&m=2"]},
        {"run": ["curl", "-d", json.dumps({"password": S})]},
        {"run": ["sh", "-c", f"x --token {S}; y"]},
        {"run": ["sh", "-c", f"export HF_TOKEN='{S}' && x"]},
        {"run": ["sh", "-c", f'x --password "{S}" | y']},
        {"run": ["sh", "-c", f"curl -u me:{S} -H 'Authorization: token {S}'"]},
        {"run": ["x", "--token", "{t}"], "args": {"t": S}},
        {"env": {"T": S}, "run": ["sh", "-c", 'curl -H "Authorization: Bearer $T"']},
        {"env": {"K": S}, "api_key_env": "K"},
        {"run": ["x", S], "env": {"HF_TOKEN": S}},
    ],
)
def test_a_secret_is_masked_alike_whatever_its_value_and_then_also_where_it_is_printed(settings):
    safe = masked(settings)
    assert S not in str(safe)
    assert masked(safe) == safe == masked(json.loads(json.dumps(settings).replace(S, RANDOM)))
    assert masked_text(f"it said {S}.") == "it said [hidden]."


@pytest.mark.parametrize(
    "settings",
    [
        {"max_tokens": 12345678, "tokenizer": "org/model-v2-135M", "tokens": 1, "token_budget": "4096"},
        {"eos_token": "</s>", "pad_token": "[PAD]", "stop_token": "END", "eos_token_id": 128001, "token": "<|end|>"},
        {"TOKENIZERS_PARALLELISM": "false", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "MAX_TOKENS": "100000000"},
        {"HF_TOKEN_PATH": "/run/token", "GOOGLE_APPLICATION_CREDENTIALS": "/etc/key.json", "PWD": "/a", "KEY": "a"},
        {"key": "bfloat16", "sort_key": "length", "MODEL_KEY": "llama-3-8b", "forward_pass": "fused", "author": "me"},
        {"run": ["vllm", "--max-num-batched-tokens", "8192", "--tokenizer", "a/b", "--tokenizer-mode=slow"]},
        {"run": ["sh", "-c", "x --max-tokens 5 --token-file t.txt --key 2 --pass 1 --token $HF_TOKEN"]},
        {"run": ["x", "--use-auth-token", "--fast", "--no-auth", "data.txt", "--user", "1000:1000"]},
        {"pip": ["tiktoken==0.7.0", "google-auth>=2", "git+ssh://git@git.example/a.git@main", "a @ https://b:8/c"]},
        {"pip": ["https://me:${PASSWORD}@pypi.example"], "api_key_env": "OPENAI_API_KEY"},
        {"prompt": "Name the next token: apple. The bearer of a secret is silent. Password: unknown"},
        {"MOE_TOKEN_DISPATCHER": "alltoall_seq", "TOKEN_DTYPE": "bfloat16", "TOKEN_LENGTHS": "128,256,512"},
        {"METRIC_KEY": "eval_loss", "S3_KEY": "data/shard-01.bin", "COMPILER_PASS": "loop-unroll"},
        {"time_per_output_token": "fast", "new_token": "128k", "bot_token": "[BOT]", "PRIMARY_KEY": "user_id_1"},
        {"run": ["pgbench", "--no-password", "small_db_1"]},
        {"steps": {"auth": {"kind": "gemm"}}, "secrets": ["HF_TOKEN"]},
    ],
)
def test_harmless_settings_stay(settings):
    assert masked(settings) == settings


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        (f"x --token {S} --n 3", "x --token [hidden] --n 3"),
        (f"TOKEN={S} x --n=3", "TOKEN=[hidden] x --n=3"),
        (f"token={S},batch=8", "token=[hidden],batch=8"),
        (f"https://me:p@{S}@a.example/b", "https://[hidden]@a.example/b"),
        (f"https://a.example/?sig={RANDOM}&n=1", "https://a.example/?sig=[hidden]&n=1"),
        (f"{{'api_key': '{S}', 'n': 1}}", "{'api_key': '[hidden]', 'n': 1}"),
        (f"saw hf_{RANDOM * 2} here", "saw [hidden] here"),
        (
            "time per token: 12.345678 ms, unexpected token: name",
            "time per token: 12.345678 ms, unexpected token: name",
        ),
    ],
)
def test_what_stands_around_a_secret_stays(text, safe):
    assert masked_text(text) == safe


@pytest.mark.parametrize("words", [["curl", "-u", f"{RANDOM}:"], ["sh", "-c", f"curl -u {RANDOM}: a.example"]])
def test_a_key_that_stands_for_the_user_is_masked(words):
    assert RANDOM not in str(masked(words)) + masked_text(f"it said {RANDOM}")


def test_each_line_of_a_secret_is_masked_and_the_log_keeps_its_lines(tmp_path):
    masking.remember({"token": f"{S}\n{RANDOM}\n", "password": "marlin-0815\n"})
    log = Log(tmp_path, "a")
    log.add(1, 0, f"{S}\n{RANDOM}\nmarlin-0815\n".encode())
    assert log.path.read_text() == "[rank 1] [hidden]\n" * 3


def test_a_password_that_is_an_ordinary_word_changes_no_other_setting():
    assert masked({"PASSWORD": "test", "split": "test"}) == {"PASSWORD": "[hidden]", "split": "test"}
    assert masked_text("test, latest") == "[hidden], latest"


@given(st.text(st.characters(min_codepoint=32, max_codepoint=0x2FF), max_size=12))
def test_a_secret_with_any_signs_is_masked_in_each_way_that_it_may_be_quoted(middle):
    masking.forget()
    secret = f"Qq1{middle}Zz2Zz2"
    assert masked(["x", f"--token={secret}", "--password", secret]) == [
        "x",
        "--token=[hidden]",
        "--password",
        "[hidden]",
    ]
    for form in (secret, shlex.quote(secret), json.dumps(secret), repr(secret), quote(secret, safe="")):
        assert "Qq1" not in masked_text(form)
        assert "Zz2" not in masked_text(form)


def test_a_secret_in_the_environment_is_masked_where_it_is_printed(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", S)
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:{RANDOM}@127.0.0.1")
    masking.remember_environment()
    assert str(InputError(f"{S} or {RANDOM}")) == "[hidden] or [hidden]"


def test_no_cut_leaves_a_part_of_a_secret(tmp_path):
    masking.remember({"token": S})
    assert "sword" not in shortened("a" * 468 + S + "b" * 1000)
    log = Log(tmp_path, "a")
    for piece in (b"\xff" + b"word " * 20_000 + S[:7].encode(), S[7:].encode(), b" sword", b"fish-4711"):
        log.add(None, 0, piece)
    log.flush()
    assert log.path.read_bytes() == b"\xff" + b"word " * 20_000 + b"\n[hidden] [hidden]\n"
