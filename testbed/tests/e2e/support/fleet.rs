//! A service with a database and a registry of its own.

use std::ops::Deref;

use super::*;

/// A registry behind a proxy.
pub struct Store {
    pub proxy: Proxy,
    pub registry: Registry,
}

pub struct Fleet {
    pub service: Service,
    pub database: String,
    store: Store,
}

impl Store {
    pub fn start() -> Self {
        let registry = Registry::start().unwrap();
        Self { proxy: Proxy::start(registry.address).unwrap(), registry }
    }

    pub fn insecure_flag(&self) -> String {
        format!("--insecure-registry={}", self.proxy.address)
    }

    /// Pushes a new image as `repository:v1`, which moves that tag if it exists.
    pub fn unsigned(&self, repository: &str) -> Image {
        self.proxy.front(self.registry.push(repository, "v1").unwrap())
    }

    pub fn signed(&self, repository: &str) -> Image {
        self.signed_by(&RELEASE, Legacy, repository)
    }

    pub fn signed_by(&self, signer: &Signer, format: Format, repository: &str) -> Image {
        let image = self.unsigned(repository);
        signer.sign(&image, format).unwrap();
        image
    }

    /// A new image in the same repository, with everything that is attached to `original`.
    pub fn with_copied_signature(&self, original: &Image, suffix: &str) -> Image {
        let image = self.proxy.front(self.registry.push(&original.repository, "copy").unwrap());
        let attached =
            self.registry.manifest(&original.repository, &original.attachment_tag(suffix)).unwrap();
        self.registry
            .put_manifest(&image.repository, Some(&image.attachment_tag(suffix)), &attached)
            .unwrap();
        image
    }

    pub fn fail_with(&self, status: u16) {
        self.proxy.behave(Behaviour { fail: Some(status), ..Behaviour::default() });
    }

    pub fn recover(&self) {
        self.proxy.behave(Behaviour::default());
    }

    #[track_caller]
    pub fn assert_no_requests(&self) {
        let requests = self.proxy.take_requests();
        assert!(requests.is_empty(), "{requests:#?}");
    }
}

impl Fleet {
    pub fn start(documents: &[Value]) -> Self {
        Self::start_with(&[], documents)
    }

    pub fn start_with(options: &[&str], documents: &[Value]) -> Self {
        Self::start_on(POSTGRES.new_database().unwrap(), options, documents)
    }

    pub fn start_on(database: String, options: &[&str], documents: &[Value]) -> Self {
        let store = Store::start();
        let fleet = Self { service: serve(&database, &store, options), database, store };
        if !documents.is_empty() {
            fleet.apply(documents);
        }
        fleet
    }

    pub fn another_replica(&self) -> Service {
        serve(&self.database, &self.store, &[])
    }

    #[track_caller]
    pub fn cli(&self, command: &str) -> String {
        self.service.cli(&command.split(' ').collect::<Vec<_>>(), "").unwrap().ok().unwrap()
    }

    /// Goes on whatever the change denies. Returns the revision.
    #[track_caller]
    pub fn apply(&self, documents: &[Value]) -> u64 {
        let said = self.apply_with(&["--force"], documents).ok().unwrap();
        said.trim_end().trim_end_matches('.').rsplit(' ').next().unwrap().parse().unwrap()
    }

    pub fn try_apply(&self, documents: &[Value]) -> Output {
        self.apply_with(&[], documents)
    }

    pub fn apply_with(&self, flags: &[&str], documents: &[Value]) -> Output {
        self.service.cli(&[&["apply", "-f", "-"], flags].concat(), &json!(documents).to_string()).unwrap()
    }

    pub fn join(&self, name: &str) -> Member {
        Member::join(&self.service, name, &[], Controllers::Off)
    }

    pub fn join_with_controllers(&self, name: &str) -> Member {
        Member::join(&self.service, name, &[], Controllers::On)
    }

    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        self.service.metric(&format!("countersign_{name}"), labels).unwrap()
    }

    pub fn events(&self) -> Vec<Value> {
        serde_json::from_str(&self.cli("events --limit 0 -o json")).unwrap()
    }

    /// Waits for the event about the object `name`. A shim's earlier events have arrived by then.
    pub fn events_up_to(&self, name: &Value) -> Vec<Value> {
        wait_for("an event", || {
            Some(self.events()).filter(|events| events.iter().any(|event| event["name"] == *name))
        })
        .unwrap()
    }
}

impl Deref for Fleet {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

/// Tags are not cached, so that a test can move one and go on at once.
fn serve(database: &str, store: &Store, options: &[&str]) -> Service {
    let usual = [&format!("--database-url={database}"), &store.insecure_flag(), "--keep-tag-for=0s"];
    Service::start(&[&usual, options].concat(), tools::find("cue").unwrap().parent()).unwrap()
}
