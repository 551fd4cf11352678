"""One name for each program, however it is installed or versioned."""

_ALIASES = {
    **dict.fromkeys(("gawk", "mawk", "nawk"), "awk"),
    **dict.fromkeys(("podman", "nerdctl"), "docker"),
    **dict.fromkeys(("tofu", "terragrunt"), "terraform"),
    **dict.fromkeys(("typeorm-ts-node-commonjs", "typeorm-ts-node-esm"), "typeorm"),
    "netlify-cli": "netlify",
    "firebase-tools": "firebase",
    "aws-cdk": "cdk",
    "eas-cli": "eas",
    **dict.fromkeys(("cortex-mode", "cortex_mode"), "cortex"),
    **dict.fromkeys(("k", "kubecolor"), "kubectl"),
    "claude-code": "claude",
    "gemini-cli": "gemini",
    **dict.fromkeys(("Remove-Item", "del-cli", "premove"), "rimraf"),
    "trash-cli": "trash",
    "grm": "rm",
    "gfind": "find",
    "fdfind": "fd",
    "nodejs": "node",
    "podman-compose": "docker-compose",
    "flyctl": "fly",
    "gsed": "sed",
    "gmake": "make",
    "pypy": "python",
    "py": "python",
    "mvnw": "mvn",
    "gradlew": "gradle",
    "valkey-cli": "redis-cli",
}


def program_name(program: str) -> str:
    name = program.rpartition("/")[2].removesuffix(".exe")
    if name.startswith(("python", "pip", "pypy", "perl", "ruby", "php")):
        name = name.rstrip("0123456789.")
    elif name.startswith(("mkfs.", "newfs_")):
        name = "mkfs"
    return _ALIASES.get(name, name)
