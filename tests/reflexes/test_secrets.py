"""Which names are secret, and what is masked. Tokens are put together here, so that no scanner takes them for real."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex.util.masking import MASK, Masker, has_mask
from cortex.util.secrets import is_secret, is_secret_variable

RANDOM = "a8Fk2Lq9Zx7Tn4Vb1Mc6Rd3Ws5Yh0Je8Ug2P"
SECRET_FILES = """.env a/.env.local prod.env .envrc .dev.vars /h/.ssh/work /h/.aws/credentials .kube/config id_ed25519
    a/tls.key privkey.pem a.p12 /h/.netrc /proc/12/environ /proc/12/task/12/mem /etc/ssh/ssh_host_rsa_key a.tfstate"""
PLAIN_FILES = """.env.example .env.local.sample example.env env .env/bin/python environment.ts secrets.py id_rsa.pub
    /h/.ssh/known_hosts /h/.aws/config cacert.pem public_key.pem key docs/credentials /proc/12/status src/environ"""


def test_secret_files():
    assert [path for path in SECRET_FILES.split() if not is_secret(path)] == []
    assert [path for path in PLAIN_FILES.split() if is_secret(path)] == []


def test_secret_variables():
    secret = "GITHUB_TOKEN OPENAI_API_KEY AWS_SECRET_ACCESS_KEY PGPASSWORD MYSQL_PWD DB_PASS npm_config__authToken"
    plain = """SSH_AUTH_SOCK GIT_AUTHOR_NAME TOKENIZERS_PARALLELISM PWD OLDPWD PATH GIT_CONFIG_KEY_0 GIT_ASKPASS
        XAUTHORITY MAX_TOKENS KEYBOARD PASSWORD_STORE_DIR AWS_WEB_IDENTITY_TOKEN_FILE STRIPE_PUBLISHABLE_KEY
        SECRETS_FOLDER"""
    assert [name for name in secret.split() if not is_secret_variable(name, "value")] == []
    assert [name for name in plain.split() if is_secret_variable(name, "value")] == []
    assert is_secret_variable("DATABASE_URL", "postgres://app:pw@db/shop")
    assert not is_secret_variable("DATABASE_URL", "postgres://app@db:5432/shop")


@pytest.mark.parametrize(
    ("around", "secret"),
    [
        *(("got {} back", start + RANDOM) for start in ("ghp_", "sk-", "sk-ant-api03-", "sk_live_", "xoxb-", "npm_")),
        ("id={}", "AKIA" + "IOSFODNN7EXAMPLE"),
        ("'a\\n{}'", "ghp_" + RANDOM),
        ("{}", f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}"),
        ("a.txt:3:DB_PASSWORD={}\nPORT=3000", "correcthorsebattery"),
        ("export API_KEY='{}'", "plain-but-long"),
        ("['API_KEY={}', 'A=1']", RANDOM),
        ("A=1,API_KEY={},B=2", RANDOM),
        ('{{"apiKey": "{}"}}', RANDOM),
        ("aws_secret_access_key = {}", "wJalrXUtnFEMI/K7MDENG/bPxRfiCY" + "EXAMPLEKEY"),
        ("İ postgres://app:{}@db/shop", "s3cretpw"),
        ("Authorization: Bearer {}", RANDOM),
        ("-----BEGIN RSA PRIVATE" + " KEY-----\n{}\n-----END RSA PRIVATE KEY-----\nafter", f"{RANDOM}\n{RANDOM}\nab=="),
    ],
)
def test_masked(around, secret):
    assert Masker({}).mask(around.format(secret)) == around.format(MASK)


@pytest.mark.parametrize(
    "text",
    [
        *("PORT=3000", "API_KEY=", "TOKEN=$GITHUB_TOKEN", "API_KEY=your-key-here", "KEY_FILE=/etc/tls/a.key"),
        *("token = get_token(request)", 'API_KEY = os.environ["API_KEY"]', "f(API_KEY=settings_key, a=1)"),
        *("password: Optional[str] = None", "TOKEN=settings.token", "secret_key=self._base64_sha256_key"),
        *("task-management-for-everyone-everywhere", "commit 3f786850e387550fdab836ed7e6dc881de23001b"),
        *("http://localhost:8000/@me", "postgres://app:${PASSWORD}@db", 'TOKEN_HEADER="X-Access-Token"'),
    ],
)
def test_left_alone(text):
    assert Masker({}).mask(text) == text


def test_values_from_the_environment_are_masked_wherever_they_stand():
    masker = Masker({"MY_TOKEN": "open sesame 42", "MY_SECRET": "abc", "EDITOR": "/usr/bin/vim"})
    assert masker.mask("say open sesame 42, abc, /usr/bin/vim") == f"say {MASK}, abc, /usr/bin/vim"


@given(st.lists(st.sampled_from(["API_KEY=", RANDOM, "ghp_", " ", "\n", '"', "://a:", "@", "é"])).map("".join))
def test_a_change_always_leaves_a_mask(text):
    masked = Masker({}).mask(text)
    assert has_mask(masked.encode()) == (masked != text)


SHORT = RANDOM[:13]
FORMS = [
    *("DB_PASSWORD: {}", "  password: {}\r\n  port: 1", "password: {} # old", '{{"password": "{}"}}', "password = {}"),
    *('password = "{}"', "{{'password': '{}', 'a': 1}}", "{{password: {}}}", r'"{{\"password\": \"{}\"}}"'),
    *('password: str = "{}"', 'apiKey := "{}"', "'secret' => '{}',", 'connect(password="{}")', r"'password: {}\n'"),
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("secret", [SHORT, "s3cretValue99", "hunter2hunter2", "Summer2024!", "p@ss-word"])
def test_a_password_is_masked_in_each_syntax(form, secret):
    assert Masker({}).mask(form.format(secret)) == form.format(MASK)


@pytest.mark.parametrize(
    ("around", "secret"),
    [
        ('export SECRET_KEY="{}"', "a b c d e f 123"),
        ('SECRET_KEY="{}"', r"with \" inside"),
        ('SECRET_KEY = "{}"', "django-insecure-x$8(k2!a#b"),
        ('SECRET_KEY = "{}"', f"({RANDOM}!"),
        ('passphrase = "{}"', "correct horse 42"),
        ("POSTGRES_PASSWORD: {}", "correcthorse"),
        ("token: {}", SHORT),
        ('token: "run with MY_TOKEN={} set"', "correcthorse"),
    ],
)
def test_other_values_are_masked(around, secret):
    assert Masker({}).mask(around.format(secret)) == around.format(MASK)


@pytest.mark.parametrize(
    "text",
    [
        *("password: string", "token = get_token()", '"token": "identifier"', "secret: ${{ secrets.X }}"),
        *('"password": "Password"', '"password": "at least 8 characters"', 'PASSWORD: "Wachtwoord"'),
        *('RESET_PASSWORD = "Reset it now"', 'CLIENT_SECRET = "client_secret"', "SECRET_KEY: SecretStr"),
        *("secret: Uint8Array", "api_key: Base64Str", "password = password2", "secret = user1_secret"),
        *('"@inquirer/password": "^4.0.0-beta1"', "existingSecret: db-login-v2", 'password = f"{user}-2024x"'),
        *('"export API_KEY=" + the_value + "\\n"', 'line.startswith("API_KEY=") or line == "x"'),
        *("bin/secret:12:something", 'private_key = "server1.pem"', "PASSWORD: undefined"),
    ],
)
def test_ordinary_source_stays_readable(text):
    assert Masker({}).mask(text) == text
