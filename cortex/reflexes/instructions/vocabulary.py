"""The words that instructions are read with. The strings are regular expressions, matched without regard to case."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Programs whose name means nothing else, so that "Never use X" is about running it and not about code.
PROGRAMS = _words(
    """npm npx pnpm pnpx yarn bun bunx deno corepack nvm ts-node tsx tsc jest vitest mocha eslint prettier biome webpack
    vite turbo nx lerna prisma drizzle-kit playwright cypress wrangler vercel netlify firebase supabase heroku flyctl
    pip pip3 pipx pipenv poetry pdm hatch uv uvx conda mamba virtualenv easy_install pytest tox nox ruff flake8 isort
    pylint mypy pyright twine alembic python3 cargo rustc rustup rustfmt gofmt gofumpt golangci-lint mvn mvnw gradle
    gradlew dotnet composer rake xcodebuild cmake bazel git gh glab jj svn hg docker docker-compose podman kubectl helm
    terraform tofu pulumi ansible gcloud sudo su rm rmdir mv cp chmod chown dd pkill killall curl wget ssh scp rsync
    grep egrep rg fd sed awk perl vim vi nano emacs apt apt-get yum dnf brew psql pre-commit ast-grep ack ag"""
)
# Programs whose name is also a word, a language or a function. They need "run", a subcommand or another program.
AMBIGUOUS_PROGRAMS = _words(
    "make just task go python node ruby php java swift flutter rails bundle gem mix aws az find cat ls cd head tail "
    "kill black trash"
)
# What may follow a program's name outside backticks. Any other word there is taken for English.
SUBCOMMANDS = _words(
    """install i ci add remove uninstall update upgrade publish run exec dlx build dev start test lint format fmt check
    deploy release clean migrate generate init sync lock audit fix push pull fetch commit merge rebase reset revert
    restore checkout switch stash branch tag cherry-pick filter-branch config apply destroy delete compose up down
    system prune pr create db pip get mod tidy origin main master ."""
)
SPELLINGS = {"ripgrep": "rg"}
# Programs that run another one in the project's environment, as in `uv run pytest`.
RUNNERS = ("uv", "uvx", "poetry", "pipenv", "pdm", "hatch", "conda", "python", "npx", "pnpm", "yarn", "bunx", "bundle")
# What "always use X" rules out. Bun is also a runtime, and pip is how some of the others are installed.
_NODE = ("npm", "pnpm", "yarn", "bun install", "bun add")
_PYTHON = ("pip install", "poetry", "pipenv", "pdm", "uv add", "uv sync")
RIVALS = {
    **{name: [one for one in _NODE if one.split()[0] != name] for name in ("npm", "pnpm", "yarn", "bun")},
    **{name: [one for one in _PYTHON if one.split()[0] != name] for name in ("uv", "poetry", "pipenv", "pdm")},
}
EXTENSIONS = _words(
    """json jsonc json5 yaml yml toml lock lockb md mdx rst txt ini cfg conf xml csv sql pem key js jsx mjs cjs ts
    tsx mts py pyi ipynb go mod sum rs rb php java kt kts swift c h cc cpp hpp cs dart sh css scss html svg proto
    graphql prisma snap gradle properties plist pbxproj tf tfstate tfvars nix po db sqlite bib tex"""
)
FILE_NAMES = _words("Makefile Dockerfile LICENSE CHANGELOG CODEOWNERS Gemfile Pipfile Jenkinsfile node_modules")
# Without a slash or a file on disk, any other word that starts with a dot may be a property, such as `.length`.
HIDDEN_NAME = (
    r"\.(?:env|git|claude|cursor|codex|vscode|idea|venv|next|husky|secrets?|\w+(?:rc|ignore|config|-version)\b)"
)
TASK_RUNNERS = _words("make just task")
LOCK_FILES = ("*.lock", "package-lock.json", "pnpm-lock.yaml", "bun.lockb")

NEVER = (
    r"(?:(?:must|should|shall|may) (?:not|never)|never(?:,? ever,?)?|do not(?: ever)?|don'?t(?: ever)?|mustn't"
    r"|shouldn't|(?:are|is) (?:not allowed|forbidden) to|under no circumstances(?: should you)?)"
)
SUBJECT = r"(?:(?:please|you|we|claude(?: code)?|(?:the |ai )?(?:agents?|assistants?)),? )?"
APPROVAL = (
    r"(?:(?:my|the|an?|explicit|prior|express|user(?:'s)?|human) )*"
    r"(?:permission|approval|confirmation|consent|go-ahead|sign-?off)"
)
PERSON = r"(?:me|us|the user|user|a human)"
ASK = (
    rf"(?:(?:ask|check with|confirm(?: with)?)(?: {PERSON})?(?: for {APPROVAL})?"
    rf"|(?:get|obtain|request|require|wait for) {APPROVAL}(?: from {PERSON})?)(?: first)?"
)
WITHOUT_ASKING = (
    rf"without (?:first )?(?:(?:asking|checking with|confirming with)(?: {PERSON})?(?: for {APPROVAL})?"
    rf"|(?:getting )?{APPROVAL}(?: from {PERSON})?|being (?:explicitly )?(?:asked|told)(?: to)?"
    r"|(?:an? )?(?:explicit |user )+(?:request|instructions?))(?: first)?"
)
HERE = r"(?:here|(?:anywhere )?(?:in|for|on|with|within) (?:this|the) (?:project|repo|repository|monorepo|codebase))"
# Endings that do not narrow an instruction.
EMPHASIS = rf"(?:{HERE}|ever|at all|yourself|anywhere|anymore|please|under any circumstances?|for any reason)"
BY_HAND = r"(?:directly|manually|by hand)"
FOR_PACKAGES = (
    r"(?:as (?:the|your|our|a) package manager|for everything|to (?:install|manage|add) (?:packages|dependencies)"
    r"|for (?:all )?(?:python |node |js |javascript |javascript/typescript )?(?:(?:installing|managing) )?"
    r"(?:packages?|dependenc(?:y|ies)|deps|installs|commands|operations)(?: management| operations| installation)?"
    r"(?: and (?:virtual )?environments)?)"
)

CONDITION = (
    r"\b(?:unless|except\w*|when(?:ever)?|if|while|until|during|after|before|prefer\w*|avoid\w*|try(?:ing)? (?:not )?to"
    r"|usually|generally|normally|typically|ideally|possible|sometimes|optional\w*|consider|but|however|although"
    r"|otherwise|other than|apart from|besides|aside|exempt|exclud\w+"
    r"|for now|as needed|(?:is|are|it's) (?:fine|ok|okay|allowed|acceptable))\b"
)
# The start of a sentence that takes back some of its neighbours.
EXCEPTION = (
    r"\W*(?:(?:the )?(?:only |one |sole )?except\w*|unless|but|however|only|otherwise|this (?:only |rule )?applies"
    r"|\w+ (?:it|them|this|so) only|if (?:you (?:must|need|have to|really|do)|necessary|needed|required)"
    r"|this does(?: not|n't) apply|you (?:may|can)|.*\b(?:is|are|it's) "
    r"(?:fine|ok|okay|allowed|acceptable|an exception))\b"
)
# A heading or an introduction with one of these words limits what is below it.
LIMITED = (
    r"\b(?:if|when(?:ever)?|unless|while|during|before|after|except\w*|optional\w*|examples?|samples?|templates?"
    r"|prefer|preferred|only|legacy|deprecated|outdated|production|staging|windows|macos|linux|ci|releasing"
    r"|sub-?agents?|reviewers?|mode|phase|step \d+|troubleshooting)\b|^\W*(?:in|inside|for|on|within|under|to)\b"
)
UNLIMITED = (
    rf"(?:when(?:ever)? |while )?working (?:with code )?{HERE}|{HERE}|for (?:ai |coding )*(?:agents|assistants|claude)"
)
# A heading over things not to do, which are worded as if they were to be done.
DISAPPROVAL = (
    r"\b(?:avoid|anti-?patterns?|mistakes|pitfalls|wrong|bad|incorrect|not|never|don'?ts?|forbidden|prohibited)\b"
)
# What may stand before a colon at the start of a sentence. Any other label, such as `Windows:`, may be a condition.
LABEL = (
    r"(?:(?:very |critical |important |hard |golden )?(?:important|critical|note|warning|caution|remember|reminder|rule"
    r"(?: \d+)?|mandatory|required|attention|nb|always|do|must)|package manage(?:r|ment)|dependenc(?:y management|ies)"
    r"|packages|git(?: workflow| safety)?|commits?|branch(?:es|ing)|tooling|tools|search|secrets|security|safety"
    r"|(?:auto-?)?generated(?: files| code)?|lock ?files?|migrations|testing|tests|linting|formatting|python)"
)
# The start of a remark that explains an instruction, or says what to do instead.
REMARK = (
    r"(?:because|since|as (?:it|they|this|these)|it|it's|they|they're|that's|we|i|i'll|you|always|instead|just|use"
    r"|run|re-?run|edit|change|modify|update|regenerate|open|create|add|make|work|let|see|tell|instruct|ask|which"
    r"|treat|extend|wrap|keep|leave|put|fix"
    r"|(?:auto-?)?generated|managed|enforced|vendored|build output|no exceptions)\b"
)
# Any other remark needs a verb. Without one, it may name the part or the case that the instruction is for.
STATEMENT = (
    r"(?!(?:in|inside|on|for|with|without|from|to|at|as|against|save|and|or|never|do not|don't)\b)"
    r".*\b(?:is|are|was|will|would|has|have|gets?|goes|go|must|lives?|uses|breaks?|overwrites|owns|handles|manages)\b"
)
# What shows that a sentence is an instruction, and so worth listing if it is not understood.
INSTRUCTION = (
    r"\b(?:never|always|must|should|don'?t|do not|avoid|prefer|forbidden|prohibited|not allowed|instead of)\b"
    r"|\b(?:off[- ]limits|banned|disallowed|required|mandatory|(?:go|goes|belongs?) (?:in|into|under)|ha(?:ve|s) to)\b"
    r"|^\W*(?:[\w ]{1,30}: )?(?:please |only )?(?:use|run|ask|keep|make sure|ensure|write|follow|add|update|check"
    r"|commit|push|put|place|try|be|no|leave|stay|remove|delete|create|document|name|test|read|edit|include|treat) "
)
