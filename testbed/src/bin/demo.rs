//! `cargo xtask demo`: two real API servers admit, warn about and deny images by one policy.

use std::io::Write as _;
use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use countersign_support::process::{causes, shutdown_token};
use countersign_testbed::{
    Cluster, Controllers, Format, Image, Output, Postgres, Registry, Service, Shim, Signer, http, tools,
    wait_for,
};

const ANNOTATION: &str = r"jsonpath={.spec.containers[0].image}{'\n'}{.metadata.annotations.policy\.sigstore\.dev/policy-controller-results}";

/// Fields are dropped in order, so each part stops before what it depends on.
struct Demo {
    _shims: [Shim; 2],
    service: Service,
    clusters: [(&'static str, Cluster); 2],
    signer: Signer,
    signed: Image,
    unsigned: Image,
    registry: Registry,
    _postgres: Postgres,
}

fn main() -> ExitCode {
    let keep = std::env::args().any(|argument| argument == "--keep");
    let run = || {
        let demo = Demo::start()?;
        demo.tell()?;
        if keep { demo.wait_for_interrupt() } else { Ok(()) }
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
        for tool in ["initdb", "docker-registry", "cosign", "etcd", "kube-apiserver", "kubectl"] {
            tools::find(tool)?;
        }
        say("Starting Postgres, a registry and the Countersign service");
        let (postgres, registry) = (Postgres::start()?, Registry::start()?);
        let database = format!("--database-url={}", postgres.new_database()?);
        let service =
            Service::start(&[&database, &format!("--insecure-registry={}", registry.address)], None)?;

        say("Starting two Kubernetes API servers, staging and prod, each with a shim");
        let (staging, prod) = std::thread::scope(|scope| {
            let staging = scope.spawn(|| Cluster::start(Controllers::Off));
            let prod = Cluster::start(Controllers::Off);
            (staging.join().ok().context("the cluster did not start").flatten(), prod)
        });
        let (staging, prod) = (staging?, prod?);
        let join = |name, cluster| Shim::join(&service, cluster, name, &[&format!("env={name}")], "default");
        let shims = [join("staging", &staging)?, join("prod", &prod)?];

        say("Pushing shop/web:v1 and shop/legacy:v1, and signing only the first with cosign");
        let (signed, unsigned) = (registry.push("shop/web", "v1")?, registry.push("shop/legacy", "v1")?);
        let signer = Signer::new()?;
        signer.sign(&signed, Format::Bundle)?;
        let clusters = [("staging", staging), ("prod", prod)];
        Ok(Self { _shims: shims, service, clusters, signer, signed, unsigned, registry, _postgres: postgres })
    }

    fn tell(&self) -> anyhow::Result<()> {
        let [staging, prod] = &self.clusters;
        say("\n1. One policy for the whole fleet, in warn mode");
        say(&indent(&self.write_policy("warn")?));
        self.countersign(&["apply", "-f", "policy.yaml"])?;

        say("\n2. The signed image is admitted, pinned to the digest that was verified, and annotated");
        kubectl(staging, &["run", "web", "--image", &self.signed.tagged()])?.ok()?;
        let stored = show(
            "kubectl get pod web -o jsonpath=...   # in staging",
            staging.1.kubectl(&["get", "pod", "web", "-o", ANNOTATION], "")?,
        );
        ensure!(stored.stdout.starts_with(&self.signed.pinned()), "the image was not pinned");

        say("\n3. The unsigned image is admitted too, with a warning");
        let warned = kubectl(staging, &["run", "legacy", "--image", &self.unsigned.tagged()])?;
        ensure!(warned.is_ok() && warned.stderr.contains("no signature"), "there was no warning");

        say("\n4. With mode: enforce, it is denied in every cluster");
        self.write_policy("enforce")?;
        self.countersign(&["apply", "-f", "policy.yaml"])?;
        let denied = kubectl(prod, &["run", "legacy", "--image", &self.unsigned.tagged()])?;
        ensure!(!denied.is_ok() && denied.stderr.contains("no signature"), "there was no denial");
        kubectl(prod, &["run", "web", "--image", &self.signed.tagged()])?.ok()?;

        say("\n5. The warning and the denial are on record");
        wait_for("two events", || {
            (self.service.cli(&["events"], "").ok()?.stdout.lines().count() == 3).then_some(())
        })?;
        self.countersign(&["events"])?;
        let passes = self.service.metric("countersign_verifications_total", &[("result", "pass")])?;
        say(&format!("\nThe signed image ran in two clusters. Times that it was verified: {passes}."));
        Ok(())
    }

    fn write_policy(&self, mode: &str) -> anyhow::Result<String> {
        let policy = format!(
            "apiVersion: policy.sigstore.dev/v1beta1\nkind: ClusterImagePolicy\nmetadata:\n  name: signed\nspec:\n  \
             mode: {mode}\n  images:\n    - glob: {}/shop/**\n  authorities:\n    - key:\n        data: |\n          {}\n",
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
            say(&format!("  metrics:  http://{}/metrics", self.service.http_address));
            interrupted.cancelled().await;
            Ok(())
        })
    }
}

fn kubectl((name, cluster): &(&str, Cluster), arguments: &[&str]) -> anyhow::Result<Output> {
    Ok(show(&format!("kubectl {}   # in {name}", arguments.join(" ")), cluster.kubectl(arguments, "")?))
}

fn show(command: &str, output: Output) -> Output {
    say(&indent(&format!("$ {command}\n{}{}", output.stderr, output.stdout)));
    output
}

fn indent(text: &str) -> String {
    format!("   {}", text.trim_end().replace('\n', "\n   "))
}

fn say(text: &str) {
    writeln!(std::io::stdout(), "{text}").ok();
}
