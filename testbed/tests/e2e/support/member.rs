//! A cluster with a shim, and a namespace that is the test's own.

use std::sync::Mutex;

use reqwest::Method;

use super::*;

const BOTH: &str = "mutatingwebhookconfigurations,validatingwebhookconfigurations";

/// An API server takes seconds to start, so those without controllers are used again.
static IDLE: Mutex<Vec<Cluster>> = Mutex::new(Vec::new());

pub struct Member {
    pub shim: Shim,
    pub namespace: String,
    cluster: Option<Cluster>,
    reusable: bool,
}

impl Member {
    pub fn join(service: &Service, name: &str, labels: &[&str], controllers: Controllers) -> Self {
        let reusable = controllers == Controllers::Off;
        let idle = reusable.then(|| IDLE.lock().unwrap().pop()).flatten();
        let cluster = idle.unwrap_or_else(|| Cluster::start(controllers).unwrap());
        // With no inventory, the registry hears only of what the test admits.
        let mut member = Self::on(cluster, service, name, labels, &["--no-inventory"]);
        member.reusable = reusable;
        member
    }

    /// `options` are the shim's.
    pub fn on(cluster: Cluster, service: &Service, name: &str, labels: &[&str], options: &[&str]) -> Self {
        let namespace = format!("test-{:08x}", rand::random::<u32>());
        cluster.allow_pods_in(&namespace).unwrap();
        let shim = Shim::join(service, &cluster, name, labels, &namespace, options).unwrap();
        Self { shim, namespace, cluster: Some(cluster), reusable: false }
    }

    pub fn cluster(&self) -> &Cluster {
        self.cluster.as_ref().unwrap()
    }

    /// `command` is split at spaces.
    pub fn kubectl(&self, command: &str) -> Answer {
        self.kubectl_with(command, &Value::Null)
    }

    pub fn kubectl_with(&self, command: &str, input: &Value) -> Answer {
        let arguments: Vec<&str> =
            ["--namespace", &self.namespace].into_iter().chain(command.split(' ')).collect();
        Answer(self.cluster().kubectl(&arguments, &input.to_string()).unwrap())
    }

    pub fn create(&self, object: &Value) -> Answer {
        self.kubectl_with("create --validate=false -o json -f -", object)
    }

    pub fn run(&self, image: &str) -> Answer {
        self.create(&pod(image))
    }

    pub fn dry_run(&self, object: &Value) -> Answer {
        self.kubectl_with("create --validate=false --dry-run=server -o json -f -", object)
    }

    pub fn get(&self, what: &str) -> Value {
        self.kubectl(&format!("get {what} -o json --show-managed-fields")).admitted()
    }

    /// Creates a Pod without kubectl, and returns the status code.
    pub fn post(&self, pod: &Value) -> u16 {
        let path = format!("/api/v1/namespaces/{}/pods", self.namespace);
        self.cluster().api(Method::POST, &path, Some(pod)).unwrap().status.as_u16()
    }

    pub fn webhook(&self, kind: &str) -> Value {
        self.get(&format!("{kind}webhookconfiguration/countersign"))["webhooks"][0].take()
    }

    #[track_caller]
    pub fn reach(&self, revision: u64) {
        eventually("the shim to register a revision", || self.shim.revision() == Some(revision));
    }

    pub fn calls(&self, webhook: &str) -> u64 {
        self.shim.metric("countersign_shim_requests_total", &[("webhook", webhook)]).unwrap()
    }

    /// Deletes the mutating configuration, and takes away the shim's right to restore it.
    pub fn skip_mutating_webhook(&self) {
        Shim::grant(self.cluster(), &["validatingwebhookconfigurations"]).unwrap();
        eventually("the mutating webhook to be skipped", || {
            self.kubectl("delete mutatingwebhookconfiguration countersign --ignore-not-found")
                .0
                .ok()
                .unwrap();
            let before = self.calls("mutate");
            drop(self.dry_run(&pod("probe")));
            let may_restore = self
                .kubectl(&format!("auth can-i create mutatingwebhookconfigurations --as {SHIM_USER}"))
                .0
                .is_ok();
            let restored = self.kubectl("get mutatingwebhookconfiguration countersign").0.is_ok();
            self.calls("mutate") == before && !may_restore && !restored
        });
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.reusable && !std::thread::panicking() {
            self.shim.stop(SIGKILL).ok();
            self.kubectl(&format!("delete {BOTH} --all")).0.ok().unwrap();
            let home = "delete leases,configmaps,secrets --all --namespace countersign-system";
            self.kubectl(home).0.ok().unwrap();
            IDLE.lock().unwrap().extend(self.cluster.take());
        }
    }
}
