//! The examples at the end of `--help`. A test parses each.

/// By command. Each example is a comment line and a command line.
const EXAMPLES: &[(&str, &[(&str, &str)])] = &[
    (
        "serve",
        &[
            ("On this machine, with a private Postgres", "serve"),
            (
                "For clusters elsewhere",
                "serve --database-url postgres://db/countersign --listen 0.0.0.0:7443 --advertise-url https://countersign.example.com:7443",
            ),
        ],
    ),
    (
        "apply",
        &[
            ("See what would change", "apply -f policies/ --dry-run"),
            ("Make the fleet match a folder", "apply -f policies/ --owner git --prune"),
        ],
    ),
    ("get", &[("Everything", "get"), ("One policy, as a file", "get cip signed -o yaml")]),
    (
        "delete",
        &[
            ("End an exception", "delete exception legacy-billing"),
            ("Erase a leaked login", "delete secret ghcr-login --purge"),
        ],
    ),
    ("revoke", &[("See what a leaked key has signed", "revoke --key cosign.pub --reason leaked --dry-run")]),
    ("login", &[("With a config that has no token", "--config countersign.yaml login")]),
    ("logout", &[("On a shared machine", "logout")]),
    ("whoami", &[("Your name, role and teams", "whoami")]),
    (
        "token",
        &[
            ("For one team's pipeline", "token add shop-ci --role viewer --team shop --out shop-ci.yaml"),
            ("For a teammate who only reads", "token add dana --role viewer --out dana.yaml"),
            ("Where the service runs, if the admin's token is lost", "token reset --out admin.yaml"),
        ],
    ),
    (
        "cluster",
        &[
            ("Make a join file", "cluster add prod-1 --label env=prod --out join.yaml"),
            ("Who is connected", "cluster list"),
        ],
    ),
    (
        "events",
        &[
            ("The latest in one namespace", "events --cluster prod-1 --namespace shop --limit 20"),
            ("Who broke glass this week", "events --result break-glass --since 7d"),
        ],
    ),
    (
        "images",
        &[
            ("Who signs what runs", "images --by signer"),
            ("What a key has signed", "images --signer release"),
            ("For an auditor", "images --on 2027-03-01 --cluster prod-1 -o csv"),
        ],
    ),
    ("discover", &[("Look up every image that no policy has verified", "discover --wait")]),
    ("suggest", &[("Review, then apply", "suggest > policies.yaml")]),
    ("audit", &[("This week's changes", "audit --since 7d")]),
    ("findings", &[("One team's work list", "findings --team checkout -o csv")]),
    (
        "adoption",
        &[
            ("Who is behind", "adoption --by team"),
            ("When production will be done", "adoption --by fleet --clusters env=prod --trend"),
        ],
    ),
    ("readiness", &[("Where a policy can be enforced", "readiness signed --clusters env=prod")]),
    (
        "promote",
        &[
            ("What enforcing would deny", "promote signed --clusters env=staging --dry-run"),
            ("Begin with one team's namespaces", "promote signed --team checkout"),
            ("Enforce, with 30 days for what fails today", "promote signed --grandfather 30d"),
        ],
    ),
    (
        "demote",
        &[
            ("Back to warn in one cluster", "demote signed --clusters countersign.dev/cluster=prod-1"),
            ("Let one namespace through an incident", "demote signed --namespace shop --for 4h"),
        ],
    ),
    (
        "rollout",
        &[
            ("See what the next wave waits for", "rollout status signed"),
            ("Let it begin once it is ready", "rollout approve signed --wave prod"),
        ],
    ),
    (
        "exceptions",
        &[
            ("One team's deadlines", "exceptions --team checkout"),
            ("Those that have ended", "exceptions --past"),
            (
                "Ask for one",
                "exceptions request --policy signed -n shop --workload Deployment/web --reason SHOP-12 --expires 14d",
            ),
        ],
    ),
    ("rescan", &[("After signing an image", "rescan ghcr.io/acme/web --wait")]),
    ("history", &[("Who changed what", "history"), ("One revision's diff", "history 41")]),
    ("rollback", &[("See what going back would change", "rollback 41 --dry-run")]),
    (
        "explain",
        &[(
            "As one namespace would judge it",
            "explain ghcr.io/acme/web:v1 --cluster prod-1 --namespace shop",
        )],
    ),
    (
        "import",
        &[
            ("Review, then apply", "import --kubeconfig prod-1.kubeconfig --cluster prod-1 > prod-1.yaml"),
            ("From Notation", "import --notation .config/notation > notation.yaml"),
        ],
    ),
    ("doctor", &[("Exits with 1 if a check fails", "doctor")]),
    (
        "config",
        &[
            ("Where the service runs, to copy its admin's config", "config > admin.yaml"),
            ("For the teams", "config --no-token > countersign.yaml"),
        ],
    ),
    (
        "completions",
        &[("For bash", "completions bash > ~/.local/share/bash-completion/completions/countersign")],
    ),
    ("lint", &[("Before a commit", "lint -f policies/")]),
    (
        "check",
        &[
            ("As production would judge it", "check --cluster prod-1 --resource deploy.yaml"),
            ("An image", "check -f policies/ ghcr.io/acme/web:v1"),
            ("A manifest", "check -f policies/ --resource deploy.yaml"),
        ],
    ),
    (
        "verify-bundle",
        &[("With a key", "verify-bundle --bundle app.sigstore.json --key cosign.pub app.tar.gz")],
    ),
];

pub(super) fn add_to(command: clap::Command) -> clap::Command {
    EXAMPLES.iter().fold(command, |command, (name, examples)| {
        let lines: String =
            examples.iter().map(|(what, line)| format!("\n  # {what}\n  countersign {line}")).collect();
        command.mut_subcommand(name, |subcommand| {
            let earlier = subcommand.get_after_help().map(|text| format!("{text}\n\n")).unwrap_or_default();
            subcommand.after_help(format!("{earlier}Examples:{lines}"))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_that_parse() {
        for subcommand in
            crate::cli::command().get_subcommands().filter(|subcommand| !subcommand.is_hide_set())
        {
            assert!(
                EXAMPLES.iter().any(|(name, _)| *name == subcommand.get_name()),
                "{subcommand} has no example"
            );
        }
        for (_, line) in EXAMPLES.iter().flat_map(|(_, examples)| *examples) {
            let words = ["countersign"].into_iter().chain(line.split(' ').take_while(|word| *word != ">"));
            crate::cli::command()
                .try_get_matches_from(words)
                .unwrap_or_else(|error| panic!("{line}: {error}"));
        }
    }
}
