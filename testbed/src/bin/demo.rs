//! `cargo xtask demo`: two real API servers go from warn to enforce, and no workload breaks.

use std::io::Write as _;
use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use countersign_support::process::{causes, shutdown_token};
use countersign_testbed::{
    Cluster, Controllers, Format, Image, Output, Postgres, Registry, Service, Shim, Signer, http, tools,
    wait_for,
};

const ANNOTATION: &str = r"jsonpath={.spec.containers[0].image}{'\n'}{.metadata.annotations.policy\.sigstore\.dev/policy-controller-results}";

const WAVES: &str = "\
apiVersion: countersign.dev/v1
kind: Rollout
metadata: {name: signed}
spec:
  waves:
    - {name: staging, clusterSelector: {matchLabels: {env: staging}}, soak: 1s}
    - {name: prod, clusterSelector: {matchLabels: {env: prod}}, grandfather: 30d, approval: true}
";

/// Each has its applications, and how many of them are signed.
const TEAMS: [(&str, &str, usize); 4] = [
    ("checkout", "basket coupons gateway", 3),
    ("logistics", "routes tracking labels depots", 1),
    ("payments", "ledger cards fraud", 2),
    ("search", "indexer ranker", 2),
];
const SECOND_POLICY: &str = "\
apiVersion: policy.sigstore.dev/v1beta1
kind: ClusterImagePolicy
metadata: {name: teams}
spec: {mode: warn, images: [{glob: REGISTRY/teams/**}], authorities: [{key: {data: KEY}}]}
";
const SECOND_WAVES: &str = "\
apiVersion: countersign.dev/v1
kind: Rollout
metadata: {name: teams}
spec:
  waves:
    - {name: staging, clusterSelector: {matchLabels: {env: staging}}, soak: 3d}
    - {name: prod, grandfather: 30d, approval: true}
";
/// On each earlier day, a little less passed than does now.
const HISTORY: &str = "INSERT INTO adoption_days
    SELECT (now() AT TIME ZONE 'UTC')::date - ago, dimension, name, total, passing - passing * ago / 45, failing + passing * ago / 45,
           excepted, uncovered, unknown
    FROM reporting.adoption, generate_series(1, 29) ago ON CONFLICT DO NOTHING";

/// Fields are dropped in order, so each part stops before what it depends on.
struct Demo {
    _shims: [Shim; 2],
    service: Service,
    clusters: [(&'static str, Cluster); 2],
    signer: Signer,
    signed: Image,
    unsigned: Image,
    registry: Registry,
    database: String,
    postgres: Postgres,
}

fn main() -> ExitCode {
    let keep = std::env::args().any(|argument| argument == "--keep");
    let run = || {
        let demo = Demo::start()?;
        demo.tell()?;
        if keep {
            demo.fill()?;
            demo.wait_for_interrupt()?;
        }
        anyhow::Ok(())
    };
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", causes(error.as_ref()));
            ExitCode::FAILURE
        }
    }
}

impl Demo {
    fn start() -> anyhow::Result<Self> {
        for tool in ["initdb", "docker-registry", "cosign", "etcd", "kube-apiserver", "kubectl", "helm"] {
            tools::find(tool)?;
        }
        say("Starting Postgres, a registry and the Countersign service");
        let (postgres, registry) = (Postgres::start()?, Registry::start()?);
        let database = postgres.new_database()?;
        let service = Service::start(
            &[&format!("--database-url={database}"), &format!("--insecure-registry={}", registry.address)],
            None,
        )?;

        say("Starting two Kubernetes API servers, staging and prod");
        let (staging, prod) = std::thread::scope(|scope| {
            let staging = scope.spawn(|| Cluster::start(Controllers::Off));
            let prod = Cluster::start(Controllers::Off);
            (staging.join().ok().context("the cluster did not start").flatten(), prod)
        });
        let (staging, prod) = (staging?, prod?);

        say("Pushing shop/web:v1 and shop/legacy:v1, and signing only the first with cosign");
        let (signed, unsigned) = (registry.push("shop/web", "v1")?, registry.push("shop/legacy", "v1")?);
        let signer = Signer::new()?;
        signer.sign(&signed, Format::Bundle)?;
        say("Deploying both images, and then adding a shim to each cluster");
        let join = |name, cluster: &Cluster| {
            for (team, app, image) in [
                ("storefront", "shop", &signed),
                ("storefront", "search", &signed),
                ("finance", "invoices", &unsigned),
            ] {
                cluster.kubectl(&["create", "deployment", app, "--image", &image.tagged()], "")?.ok()?;
                cluster.kubectl(&["label", "deployment", app, &format!("team={team}")], "")?.ok()?;
            }
            Shim::join(&service, cluster, name, &[&format!("env={name}")], "default", &[])
        };
        let shims = [join("staging", &staging)?, join("prod", &prod)?];
        let clusters = [("staging", staging), ("prod", prod)];
        Ok(Self { _shims: shims, service, clusters, signer, signed, unsigned, registry, database, postgres })
    }

    fn tell(&self) -> anyhow::Result<()> {
        let [staging, prod] = &self.clusters;
        say("\n1. One policy for the whole fleet, in warn mode");
        say(&indent(&self.write_policy()?));
        self.countersign(&["apply", "-f", "policy.yaml"])?;

        say("\n2. What was running before is scanned, so we see who is behind");
        wait_for("both inventories", || {
            self.service
                .cli(&["adoption", "--by=fleet", "-o=csv"], "")
                .ok()?
                .stdout
                .contains("\"fleet\",6,")
                .then_some(())
        })?;
        self.countersign(&["rescan", "--wait"])?;
        self.countersign(&["adoption", "--by", "team"])?;
        ensure!(
            self.countersign(&["findings"])?.matches("Deployment/invoices").count() == 2,
            "the findings are wrong"
        );

        say("\n3. A signed image is admitted as written, and annotated with the digest that was verified");
        kubectl(staging, &["run", "web", "--image", &self.signed.tagged()])?.ok()?;
        let stored = show(
            "kubectl get pod web -o jsonpath=...   # in staging",
            staging.1.kubectl(&["get", "pod", "web", "-o", ANNOTATION], "")?,
        );
        let (image, annotation) = stored.stdout.split_once('\n').context("the Pod has no annotation")?;
        ensure!(image == self.signed.tagged(), "a warn policy changed the image");
        ensure!(annotation.contains(&self.signed.pinned()), "the annotation does not name the digest");

        say("\n4. An unsigned one is admitted too, with a warning");
        let warned =
            kubectl(staging, &["run", "legacy", "--image", &self.unsigned.tagged(), "--dry-run=server"])?;
        ensure!(warned.is_ok() && warned.stderr.contains("no signature"), "there was no warning");

        say("\n5. Enforcing now would break a workload, so promote refuses");
        let refused = show("countersign promote signed", self.service.cli(&["promote", "signed"], "")?);
        ensure!(refused.code == Some(1), "promote did not refuse");

        say("\n6. So we write a plan: staging first, and prod once approved, with 30 days of grace");
        std::fs::write(self.service.home().join("waves.yaml"), WAVES)?;
        say(&indent(WAVES));
        self.countersign(&["apply", "-f", "waves.yaml"])?;
        self.await_status("staging/default/Deployment/invoices")?;

        say("\n7. The team fixes staging, and the first wave begins by itself");
        kubectl(staging, &["set", "image", "deployment/invoices", &format!("*={}", self.signed.tagged())])?
            .ok()?;
        self.await_status("staging  done")?;

        say("\n8. One approval, and prod follows: old workloads restart, and new unsigned ones are denied");
        self.countersign(&["rollout", "approve", "signed"])?;
        self.await_status("prod     done")?;
        kubectl(prod, &["rollout", "restart", "deployment/invoices"])?.ok()?;
        let denied = kubectl(prod, &["run", "legacy", "--image", &self.unsigned.tagged()])?;
        ensure!(!denied.is_ok() && denied.stderr.contains("no signature"), "there was no denial");
        wait_for("two events", || {
            (self.service.cli(&["events"], "").ok()?.stdout.lines().count() == 3).then_some(())
        })?;
        self.countersign(&["history"])?;
        self.countersign(&["events"])?;
        self.countersign(&["rescan", "--wait"])?;
        self.countersign(&["adoption"])?;
        say(&format!(
            "\nThe web page is at http://{}, for as long as the demo runs (see --keep).",
            self.service.http_address
        ));
        Ok(())
    }

    /// Gives every page something to show.
    fn fill(&self) -> anyhow::Result<()> {
        say("\nAdding more teams, a second policy with waves, a request, and a made-up month of history");
        let run =
            |command: &str, input: &str| self.service.cli(&Vec::from_iter(command.split(' ')), input)?.ok();
        let next = SECOND_POLICY
            .replace("REGISTRY", &self.registry.address.to_string())
            .replace("KEY", &format!("{:?}", self.signer.public_key));
        run("apply -f -", &next)?;
        for (team, apps, signed) in TEAMS {
            let images = apps.split(' ').map(|app| self.registry.push(&format!("teams/{team}/{app}"), "v1"));
            let images = images.collect::<anyhow::Result<Vec<_>>>()?;
            images.iter().take(signed).try_for_each(|image| self.signer.sign(image, Format::Legacy))?;
            for (_, cluster) in &self.clusters {
                cluster.allow_pods_in(team)?;
                cluster.kubectl(&["label", "namespace", team, &format!("team={team}")], "")?.ok()?;
                for (app, image) in apps.split(' ').zip(&images) {
                    cluster
                        .kubectl(
                            &["--namespace", team, "create", "deployment", app, "--image", &image.tagged()],
                            "",
                        )?
                        .ok()?;
                }
            }
        }
        run("token add dana --role viewer --team payments --out dana.yaml", "")?;
        let request = "--config dana.yaml exceptions request --policy teams -n payments --workload Deployment/fraud --reason vendor-image --expires 14d";
        wait_for("the namespace", || run(request, "").ok())?;
        run("rescan --wait", "")?;
        run("apply -f -", SECOND_WAVES)?;
        self.postgres.query(&self.database, HISTORY).map(drop)
    }

    fn await_status(&self, part: &str) -> anyhow::Result<()> {
        let status = || {
            self.service.cli(&["rollout", "status"], "").ok().filter(|status| status.stdout.contains(part))
        };
        show("countersign rollout status", wait_for("the waves", status)?);
        Ok(())
    }

    fn write_policy(&self) -> anyhow::Result<String> {
        let policy = format!(
            "apiVersion: policy.sigstore.dev/v1beta1\nkind: ClusterImagePolicy\nmetadata:\n  name: signed\nspec:\n  \
             mode: warn\n  images:\n    - glob: {}/shop/**\n  authorities:\n    - key:\n        data: |\n          {}\n",
            self.registry.address,
            self.signer.public_key.trim_end().replace('\n', "\n          ")
        );
        std::fs::write(self.service.home().join("policy.yaml"), &policy)?;
        Ok(policy)
    }

    fn countersign(&self, arguments: &[&str]) -> anyhow::Result<String> {
        show(&format!("countersign {}", arguments.join(" ")), self.service.cli(arguments, "")?).ok()
    }

    fn wait_for_interrupt(&self) -> anyhow::Result<()> {
        http::runtime()?.block_on(async {
            let interrupted = shutdown_token()?;
            say("\nEverything keeps running until Ctrl-C. In another terminal:\n");
            say(&format!("  export COUNTERSIGN_CONFIG={}", self.service.admin_file().display()));
            say(&format!("  {} events", tools::built("countersign")?.display()));
            for (name, cluster) in &self.clusters {
                let (kubectl, kubeconfig) = (tools::find("kubectl")?, cluster.kubeconfig("admin"));
                say(&format!(
                    "  {} --kubeconfig {} get pods   # {name}",
                    kubectl.display(),
                    kubeconfig.display()
                ));
            }
            say(&format!("\n  policy:   {}", self.service.home().join("policy.yaml").display()));
            say(&format!("  signed:   {}\n  unsigned: {}", self.signed.tagged(), self.unsigned.tagged()));
            say(&format!(
                "  web page: http://{}   # the token is in COUNTERSIGN_CONFIG",
                self.service.http_address
            ));
            interrupted.cancelled().await;
            Ok(())
        })
    }
}

fn kubectl((name, cluster): &(&str, Cluster), arguments: &[&str]) -> anyhow::Result<Output> {
    Ok(show(&format!("kubectl {}   # in {name}", arguments.join(" ")), cluster.kubectl(arguments, "")?))
}

fn show(command: &str, output: Output) -> Output {
    say(&indent(&format!("$ {command}\n{}{}", output.stdout, output.stderr)));
    output
}

fn indent(text: &str) -> String {
    format!("   {}", text.trim_end().replace('\n', "\n   "))
}

fn say(text: &str) {
    writeln!(std::io::stdout(), "{text}").ok();
}
