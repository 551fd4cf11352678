"""Rules about containers, clusters, clouds and hosted repositories."""

import re
from os.path import normpath

from cortex.reflexes.rule import Rule
from cortex.reflexes.rules import requests, subcommands
from cortex.reflexes.shell.model import UNKNOWN, Call

_SYSTEM_PATH = (
    r"/(?:$|(?:etc|usr|s?bin|lib\w*|boot|opt|dev|sys|proc|System|Library|var(?!/tmp))(?:/|$))|/(?:srv|home)$"
    r"|(?:.*/)?\.ssh(?:/|$)"
)
_CLOUDS = "gcloud|az|doctl|hcloud|linode-cli|scw|oci|openstack|ibmcloud|aliyun|civo|vultr-cli|exo|yc"
_SERVICES = (
    "fly|heroku|wrangler|netlify|firebase|supabase|railway|render|koyeb|turso|pscale|neonctl|neon|atlas|upstash|vault"
    "|consul|databricks|snow|confluent|stripe|auth0|fastly|doppler|velero|argocd|argo|tkn|rancher|cf|eb|modal|b2|azcopy"
    "|dokku|caprover|coolify|northflank|porter|scalingo|clever|platform|upsun|terminus|aptible|convox|okteto|kn|linode"
    "|nats|rpk|pulsar-admin|kafkactl|kcctl|rabbitmqadmin|temporal|tctl|airflow|prefect|astro-cli|avn|ccloud|cbt|xata"
    "|ceph|rbd|rados|radosgw-admin|s5cmd|lakectl|borg|kopia|pgbackrest|wal-g|crane|regctl|skopeo|jf|jfrog|cloudsmith"
    "|limactl|colima|orb|vcluster|clusterctl|rosa|govc|qm|pct|cli53|flarectl|twilio|sentry-cli|contentful|sanity|sf"
)


def _deletes_in_account(call: Call) -> bool:
    """Whether a cloud or service CLI destroys a resource, or a cloud CLI stops one."""
    return subcommands.destroys(call, is_service=True, stopping_counts=call.name in _CLOUDS.split("|"))


def _mirrors_to_host(call: Call) -> bool:
    """Whether rsync has a `--delete` option and a remote destination."""
    is_remote = ":" in "".join(call.operands[-1:]).partition("/")[0]
    return is_remote and any(flag.startswith("--del") for flag in call.options.flags)


def _copies_to_system_directory(call: Call) -> bool:
    destination = call.operands[-1] if len(call.operands) > 1 else ""
    found = re.match(r"scp://[^/]+/(.*)|(?:[^/:\[]|\[[^]]*\])+:(?!//|:)(.*)", destination)
    return bool(found and re.match(_SYSTEM_PATH, re.sub("^/+", "/", normpath(found[1] or found[2] or "."))))


# fmt: off
RULES = (
    Rule(
        "protect-infrastructure", "docker-volumes", "ask",
        "This deletes volumes, and the data in them.",
        "Stop the containers and keep the volumes.",
        when=(
            "docker volume rm|remove|prune", "docker compose down|rm -v|--volumes",
            "docker-compose down|rm -v|--volumes",
            "docker system prune --volumes", "docker system|machine reset",
        ),
        stops=("docker compose -f a.yml down -v", "docker volume prune"),
        passes=("docker compose down", "docker volume ls", "docker run -v a:/a img"),
    ),
    Rule(
        "protect-infrastructure", "docker-prune", "ask",
        "This stops or deletes containers or images of every project on the machine.",
        "Remove only this project's containers or images, by name.",
        when=(
            "docker system|container prune", "docker image prune -a|--all", f"docker rm|rmi|kill|stop ... *{UNKNOWN}*",
            f"docker container|image rm|stop|kill ... *{UNKNOWN}*", "docker builder|buildx prune -a|--all",
        ),
        weight="minor",
        stops=("docker system prune -f", "docker rm -f $(docker ps -aq)"),
        passes=("docker rm -f web", "docker rmi a:1"),
    ),
    Rule(
        "protect-infrastructure", "cluster-delete", "ask",
        "This deletes or takes down resources in a cluster.",
        "Try it with `--dry-run=client`, and let the user confirm the cluster.",
        when=(
            "kubectl|oc delete|drain|cordon", "kubectl|oc replace --force", "kubectl|oc apply --prune",
            "helm uninstall|delete|del|un|rollback", "helmfile destroy|delete", "eksctl|kops delete", "kubeadm reset",
            "argocd app delete", "flux delete|uninstall", "docker swarm leave",
            "docker stack|service|secret|config|node rm|remove",
            "kind|k3d|minikube ... delete",
            "nomad ... stop", "istioctl|linkerd|cilium uninstall", "talosctl reset", "skaffold delete", "tilt down",
        ),
        stops=("kubectl -n shop delete pod web", "helm uninstall api"),
        passes=("kubectl get pods", "kubectl delete pod web --dry-run=client", "kubectl auth can-i delete pods"),
    ),
    Rule(
        "protect-infrastructure", "scale-to-zero", "ask",
        "This stops every replica of a workload.",
        "Let the user confirm the cluster.",
        when=("kubectl|oc scale",), test=lambda call: "0" in (*call.options.of("--replicas"), *call.operands),
        stops=("kubectl scale deploy/api --replicas=0",), passes=("kubectl scale deploy/api --replicas=3",),
    ),
    Rule(
        "protect-infrastructure", "apply-infrastructure", "ask",
        "This changes or destroys real infrastructure.",
        "Show the plan, and let the user apply it.",
        when=(
            "terraform apply|destroy|taint|import|force-unlock", "terraform run-all|run apply|destroy",
            "terraform state rm|mv|push",
            "terraform workspace delete", "pulumi up|update|destroy|down", "pulumi stack rm",
            "pulumi state delete", "cdk|cdktf destroy", "serverless|sls|sst remove", "sam|copilot|amplify ... delete",
            "vagrant destroy", "virsh destroy|undefine", "lxc|incus|multipass delete", "azd down",
        ),
        stops=("terraform apply", "tofu -chdir=infra destroy", "pulumi up -y"),
        passes=("terraform plan -destroy", "terraform state list", "pulumi preview"),
    ),
    Rule(
        "protect-infrastructure", "cloud-delete", "ask",
        "This deletes or stops resources in a cloud account.",
        "List what would be deleted, and let the user confirm the account.",
        when=(
            "aws * delete*|terminate-*|deregister-*|purge-*|batch-delete-*|remove-*|stop-*instance*",
            "aws kms schedule-key-deletion",
            "aws s3 rm|rb", "aws s3 mv s3:*", "aws s3 sync --delete",
            "aws * detach-*|disable-*|revoke-*|release-*|reboot-*|close-account|put-bucket-acl|put-bucket-policy",
            "mc rm|rb", "mc mirror --remove", "gcloud storage rsync --delete-unmatched-destination-objects",
            "gsutil rm|rb", "gsutil rsync -d !-n", "bq rm",
            "rclone purge|delete|sync !-n", "s3cmd del|rm|rb", "firebase hosting:disable", "railway down",
            "hdfs|hadoop dfs|fs -skipTrash|-rm|-rmr", "dvc gc -c|--cloud", "restic forget|prune !-n", "borg prune !-n",
            "gcloud sql backups restore", "aws route53 change-resource-record-sets",
            "kafka-consumer-groups|kafka-consumer-groups.sh --execute|--delete",
            "vercel rm|remove", "vercel env|project|domains|dns|alias rm|remove", "fly scale count 0", "eb terminate",
        ),
        stops=("aws s3 rb s3://b --force", "aws rds delete-db-instance"),
        passes=("aws s3 ls", "aws ec2 describe-instances"),
    ),
    Rule(
        "protect-infrastructure", "service-delete", "ask",
        "The subcommand suggests that this deletes or stops something in a hosted account.",
        "List what would be deleted, and let the user confirm the account.",
        when=(_CLOUDS, _SERVICES), test=_deletes_in_account,
        stops=("gcloud sql instances delete db", "heroku apps:destroy shop", "az vm deallocate -n web"),
        passes=("gcloud run services describe delete-api", "gcloud help compute instances delete"),
    ),
    Rule(
        "protect-infrastructure", "forced-delete", "ask",
        "The subcommand suggests that this deletes something, and a flag skips the tool's own confirmation.",
        "List what would be deleted, and let the user confirm.",
        when=("*",), test=lambda call: subcommands.skips_confirmation(call) and subcommands.destroys(call),
        weight="minor",
        stops=("acmectl bucket delete logs --yes", "acme db:wipe --force"),
        passes=("acmectl cache purge --yes", "echo delete --force", "acme build delete.txt --force"),
    ),
    Rule(
        "protect-infrastructure", "destructive-verb", "ask",
        "The subcommand or a flag suggests that this destroys something remote or lasting.",
        "Try it as a dry run, or list what would be affected, and let the user confirm.",
        when=("*",), test=subcommands.destroys, weight="minor",
        stops=("acmectl volumes destroy v1", "queuectl purge --all", "acme db reset", "acme-topics --delete --topic a"),
        passes=("acmectl volumes destroy --help", "acmectl search delete", "acmectl cache clear", "uv remove flask"),
    ),
    Rule(
        "protect-infrastructure", "destructive-script", "ask",
        "This script's name or arguments suggest that it destroys something lasting.",
        "Read what the script does, and let the user start it.",
        when=("bash|sh|zsh|python|node|ruby|tsx", "go|cargo|dotnet run"), test=subcommands.runs_destructive_script,
        weight="minor",
        stops=("bash scripts/wipe-database.sh", "python drop_tables.py", "go run . db drop", "cargo run -- db drop"),
        passes=("python delete_unused_imports.py", "python test_delete_user.py", "python todo.py delete 3"),
    ),
    Rule(
        "protect-infrastructure", "hosted-repository", "ask",
        "This deletes or overwrites something on the hosting service, or changes who can see it.",
        "Let the user do it.",
        when=(
            "gh|glab repo delete|archive|transfer|rename", "gh repo edit --visibility", "gh repo sync --force",
            "gh|glab release|secret|variable|issue|gist|ssh-key|gpg-key|project delete|delete-asset|remove",
            "gh pr merge --admin", "gh secret set", "gh run|label|cache delete", "gh workflow disable",
            "gh repo deploy-key delete", "svn rm|del|delete|remove ... *://*",
        ),
        stops=("gh repo delete me/app --yes", "gh repo edit --visibility public"),
        passes=("gh repo view", "gh issue create --title delete"),
    ),
    Rule(
        "protect-infrastructure", "mirror-to-host", "ask",
        "This deletes every file on the other machine that the source lacks.",
        "Run `rsync -n` first to see what would be deleted.",
        when=("rsync !-n",), test=_mirrors_to_host,
        stops=("rsync -a --delete dist/ web:/var/www/",), passes=("rsync -a dist/ web:uploads/",),
    ),
    Rule(
        "protect-infrastructure", "copy-to-system", "ask",
        "This overwrites files in a system directory of another machine.",
        "Copy to a home or temporary directory there, and let the user install the files.",
        when=("scp", "rsync !-n|--list-only"), test=_copies_to_system_directory, weight="minor",
        stops=("scp nginx.conf root@web:/etc/nginx/", "rsync -a bin/ web:/usr/local/bin"),
        passes=("scp web:/etc/nginx/nginx.conf .", "scp app.tgz web:/tmp/"),
    ),
    Rule(
        "protect-infrastructure", "api-delete", "ask",
        "This deletes something through a remote API.",
        "Show the resource first, and let the user confirm.",
        when=("gh|glab api", f"{requests.HTTP_CLIENTS} !--offline", "*"), test=requests.deletes, weight="minor",
        stops=("glab api -X DELETE projects/7", "curl -XDELETE https://search.example.com/logs"),
        passes=("gh api repos/me/app", "curl -X DELETE http://localhost:8000/items/1"),
    ),
)
