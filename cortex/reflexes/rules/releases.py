"""Rules about deploying and publishing."""

from cortex.reflexes.rule import Rule
from cortex.reflexes.rules.heuristics import TASK_RUNNERS, is_build_tool, script_words, targets_production, task_words
from cortex.reflexes.shell.model import Call

_PREPARATION_WORDS = {
    "check",
    "test",
    "lint",
    "build",
    "dry",
    "preview",
    "notes",
    "validate",
    "plan",
    "diff",
    "local",
    "help",
}
_RELEASE_WORDS = {"deploy", "publish", "release"}


def _is_release_task(call: Call) -> bool:
    # `make release` usually builds with optimisation; `npm run release` usually publishes.
    verbs = _RELEASE_WORDS - {"release"} if is_build_tool(call) and call.name != "rake" else _RELEASE_WORDS
    return any(
        _PREPARATION_WORDS.isdisjoint(words) and (words[0] in verbs or words[-1] in verbs - {"release"})
        for words in task_words(call)
    )


def _runs_deploy_script(call: Call) -> bool:
    words = script_words(call)
    return not _RELEASE_WORDS.isdisjoint(words) and _PREPARATION_WORDS.isdisjoint(words) and targets_production(call)


def _changes_production(call: Call) -> bool:
    """Whether the command, or one that is piped into its `-f -`, names production.

    An example of the second is `kustomize build overlays/prod | kubectl apply -f -`.
    """
    feeder = call.feeder if "-" in call.options.of("-f", "--filename") else None
    return targets_production(call) or (feeder is not None and targets_production(feeder))


def _publishes_with_jvm_tool(call: Call) -> bool:
    """Whether a Gradle, sbt or Mill task publishes anywhere but to the local repository."""
    tasks = (operand.rpartition(":")[2] for operand in call.operands[: 1 if "help" in call.operands else None])
    starts = ("publish", "closeAndRelease", "sonatypeRelease", "uploadArchives", "ci-release")
    return any(task.startswith(starts) and "Local" not in task and task != "publishM2" for task in tasks)


# fmt: off
RULES = (
    Rule(
        "ask-on-prod", "deploy", "ask",
        "This deploys to a hosted environment.",
        "Build and test locally, and let the user deploy.",
        when=(
            "vercel $ --prod", "vercel deploy|. --prod", "vercel promote|rollback", "netlify deploy --prod|-p",
            "wrangler deploy|publish|rollback", "wrangler pages|versions deploy", "azd up|deploy",
            "gcloud app|run|functions deploy", "gcloud alpha|beta|run * deploy",
            "gcloud deploy releases create|promote",
            "fly|firebase|serverless|sls|sst|cdk|cdktf|sam|eb|kamal|mina|skaffold|modal deploy", "railway up",
            "cap * deploy", "amplify push|publish", "copilot ... deploy", "supabase functions deploy",
            "aws cloudformation deploy|update-stack", "aws lambda update-function-code", "aws ecs update-service",
            "aws deploy create-deployment", "az webapp|functionapp|containerapp deploy|up", "az deployment * create",
            "git push heroku|dokku|production|prod", "heroku container:release|rollback|releases:rollback",
            "docker stack deploy", "mkdocs gh-deploy", "eas submit", "fastlane ... deploy|release|deliver",
            "convex|chalice|zappa|trigger.dev|deployctl|cog|okteto|devspace|garden|kn|func|truss|nixops deploy",
            "shopify app|hydrogen deploy", "shopify theme push|publish", "zappa update", "cf push", "surge *",
            "gh-pages", "docusaurus|hexo|hugo|mike deploy", "render deploys create", "func azure * publish",
            "gcloud run services update|replace|update-traffic", "kamal rollback|redeploy", "forge script --broadcast",
        ),
        stops=("vercel --prod", "fly deploy", "git push heroku main"),
        passes=("vercel dev", "wrangler deploy --dry-run", "cat deploy.md"),
    ),
    Rule(
        "ask-on-prod", "change-production", "ask",
        "This changes a target whose name suggests production.",
        "Try it on a staging environment, and let the user confirm.",
        when=(
            "kubectl|oc apply|create|replace|patch|edit|scale|set|label|annotate|cordon|taint",
            "kubectl|oc rollout restart|undo", "helm install|upgrade", "helmfile apply|sync", "argocd app sync",
            "ansible-playbook !--check|-C|--syntax-check|--list-tasks|--list-hosts", "vercel deploy", "gh workflow run",
            "eas update", "heroku config:set|config:unset|ps:scale|ps:restart|restart|maintenance:on",
            "fly secrets set|unset", "wrangler secret put", "vercel env add", "nomad ... run", "flux reconcile|suspend",
            "dbt run|build|seed|snapshot|run-operation",
        ),
        test=_changes_production,
        stops=("kubectl apply -n prod -f a.yml", "kustomize build overlays/prod | kubectl apply -f -"),
        passes=("kubectl apply -n products -f a.yml", "kubectl get pods -n prod"),
    ),
    Rule(
        "ask-on-prod", "deploy-script", "ask",
        "This script's name and arguments suggest that it deploys to production.",
        "Let the user run it.",
        when=("bash|sh|zsh|python|node|ruby|tsx|./*|deploy|deploy.sh",), test=_runs_deploy_script,
        stops=("bash scripts/deploy.sh prod", "./deploy-production.sh"), passes=("bash -n scripts/deploy.sh prod",),
    ),
    Rule(
        "ask-on-prod", "release-task", "ask",
        "This task's name suggests that it deploys or publishes.",
        "Read what the task runs, and let the user start it.",
        when=(TASK_RUNNERS,), test=_is_release_task,
        stops=("npm run deploy", "make deploy-prod", "yarn release"),
        passes=("npm run build:production", "make release", "npm run test:deploy"),
    ),
    Rule(
        "ask-on-prod", "change-cluster", "ask",
        "This changes whichever cluster or hosts are configured.",
        "Try it as a dry run first.",
        when=("kubectl|oc apply|create|replace|patch|scale", "helm install|upgrade", "ansible-playbook !--check|-C"),
        weight="fussy",
        stops=("kubectl apply -f a.yml",), passes=("kubectl diff -f a.yml",),
    ),
    Rule(
        "ask-on-prod", "publish-task", "ask",
        "This publishes artefacts to a shared repository.",
        "Publish to the local repository, and let the user release.",
        when=("gradle|sbt|mill",), test=_publishes_with_jvm_tool,
        stops=("./gradlew :lib:publishToSonatype", "sbt publishSigned"), passes=("./gradlew publishToMavenLocal",),
    ),
    Rule(
        "ask-on-prod", "publish", "ask",
        "This publishes or withdraws a release, which cannot be taken back.",
        "Try it with `--dry-run`, and let the user publish.",
        when=(
            "npm|pnpm|yarn|bun publish|unpublish|deprecate", "yarn npm publish", "twine upload", "setup.py ... upload",
            "poetry|uv|hatch|flit|pdm|rye|maturin|lerna|changeset|vsce|ovsx|jsr|deno publish", "cargo publish|yank",
            "gem push|yank", "docker|helm push", "docker image|compose|manifest push", "docker buildx|build --push",
            "gh|glab release create|upload", "mvn ... deploy|release:perform", "cabal|stack upload",
            "dotnet nuget push|delete", "nuget push", "pod trunk push", "mix hex.publish", "dart|flutter pub publish",
            "goreleaser release !--snapshot", "semantic-release !-d|--noop", "release-it|np",
            "npm dist-tag|owner add|rm", "cargo release -x|--execute", "cargo workspaces publish",
            "conan|anaconda upload",
            "skopeo copy * docker://*", "crane|oras|buildah|buf|choco|cog push", "ko build|publish !--local|-L",
            "huggingface-cli|hf upload", "snapcraft upload|release", "luarocks upload", "mvn ... jib:build",
            "swift package-registry publish", "ansible-galaxy collection publish", "lein|clojure deploy",
            "gleam|elm|nimble|opam|wasm-pack|expo|pkg-pr-new|rush|beachball|melos|tfx|pio|puppet ... publish",
        ),
        stops=("npm publish", "twine upload dist/*", "docker buildx build --push ."),
        passes=("npm pack", "cargo publish --dry-run", "dotnet publish -c Release"),
    ),
)
