//! Generated fleets and requests, and a registry that answers from a table.

use std::sync::Arc;

use countersign_decision::{ClusterPolicies, Place, Reason, Subject, WorkloadName};
use countersign_policy::*;
use countersign_workload::{Digest, Labels, Workload, WorkloadKind};
use jiff::Timestamp;
use rand::RngExt as _;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;
use serde_json::{Value, json};

const KEYS: [&str; 2] = [
    "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEvsCogZHyvCGQHV2GUJi/64o+6MFTvRRmejr1WS/+4KDkCgJ6Q8Z9M9UuVgi88MHFy6LJOw5X+re/FXGOJzYnzg==",
    "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEDjV2XJBwcSv3FUMF1sY5uEw+XweowCmqK5ZK4SrITFmYfTckL7JuRyo4YQI58+f/KsJkV3ufqiYJCuzv9d35zw==",
];
/// Images are numbered. Bit K of the number says whether key K has signed it.
pub const IMAGES: usize = 4;
/// This image is an index that lists [`MEMBER`].
pub const INDEX: usize = 3;
pub const MEMBER: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Authority {
    Key(usize),
    Pass,
    Fail,
}

/// Which images a glob is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Images {
    All,
    Repository(&'static str),
    /// One image of the repository `a`.
    One(usize),
}

#[derive(Debug)]
pub struct Policy {
    pub name: String,
    pub images: Images,
    pub authorities: Vec<Authority>,
    /// It is only for Pods that have the label `checked`.
    pub has_selector: bool,
    pub mode: &'static str,
    /// Its mode in namespaces that have the label `staged`.
    pub stage: Option<&'static str>,
}

#[derive(Debug)]
pub struct Exception {
    pub policy: String,
    pub namespace: &'static str,
    pub workload: Option<&'static str>,
    pub images: Images,
    pub has_expired: bool,
}

pub struct Fleet {
    pub policies: Vec<Policy>,
    pub exceptions: Vec<Exception>,
    pub revoked_key: Option<usize>,
    pub revoked_image: Option<usize>,
    pub no_match: &'static str,
    /// The image that the tag of each repository leads to.
    pub tagged: usize,
    set: PolicySet,
    /// The fingerprint of the check for each key.
    checks: [Fingerprint; 2],
}

#[derive(Debug)]
pub struct Ask {
    pub image: String,
    /// None for a name that is no reference.
    pub repository: Option<&'static str>,
    /// None for a tag.
    pub number: Option<usize>,
    pub namespace: &'static str,
    pub is_staged: bool,
    pub workload: &'static str,
    pub is_checked: bool,
    /// Set for an update that leaves the image as it was: whether the Pod had the label `checked` before.
    pub was_checked: Option<bool>,
}

pub fn digest(number: usize) -> Digest {
    Digest::sha256(number.to_string().as_bytes())
}

fn pick<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(random).unwrap()
}

fn pem(key: usize) -> String {
    format!("-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----\n", KEYS[key])
}

fn document(kind: &str, name: &str, spec: Value) -> Document {
    let api_version =
        if kind == "ClusterImagePolicy" { "policy.sigstore.dev/v1beta1" } else { "countersign.dev/v1" };
    let body = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec});
    Document::from_body(&body).unwrap_or_else(|problems| panic!("{body}: {problems:?}"))
}

impl Images {
    fn generate(random: &mut StdRng) -> Self {
        let one = Self::One(random.random_range(0..IMAGES));
        pick(random, &[Self::All, Self::Repository("a"), Self::Repository("b"), one])
    }

    fn glob(self) -> String {
        match self {
            Self::All => "**".to_owned(),
            Self::Repository(name) => format!("r.io/{name}"),
            Self::One(number) => format!("r.io/a@{}", digest(number)),
        }
    }
}

impl Policy {
    fn generate(random: &mut StdRng, number: usize) -> Self {
        use Authority::{Fail, Key, Pass};
        let authorities: [&[Authority]; 6] =
            [&[Key(0)], &[Key(1)], &[Key(0), Key(1)], &[Pass], &[Fail], &[Key(0), Fail]];
        Self {
            name: format!("p{number}"),
            images: Images::generate(random),
            authorities: pick(random, &authorities).to_vec(),
            has_selector: random.random_bool(0.3),
            mode: pick(random, &["warn", "enforce"]),
            stage: pick(random, &[None, Some("off"), Some("warn"), Some("enforce")]),
        }
    }

    fn documents(&self) -> Vec<Document> {
        let authority = |authority: &Authority| match authority {
            Authority::Key(key) => json!({"key": {"data": pem(*key)}}),
            Authority::Pass => json!({"static": {"action": "pass"}}),
            Authority::Fail => json!({"static": {"action": "fail"}}),
        };
        let authorities: Value = self.authorities.iter().map(authority).collect();
        let mut spec =
            json!({"mode": self.mode, "images": [{"glob": self.images.glob()}], "authorities": authorities});
        if self.has_selector {
            spec["match"] = json!([{"version": "v1", "resource": "pods", "selector": {"matchLabels": {"checked": "yes"}}}]);
        }
        let mut documents = vec![document("ClusterImagePolicy", &self.name, spec)];
        if let Some(mode) = self.stage {
            let stage = json!({"namespaceSelector": {"matchLabels": {"staged": "yes"}}, "mode": mode});
            documents.push(document("Rollout", &self.name, json!({"stages": [stage]})));
        }
        documents
    }
}

impl Exception {
    fn generate(random: &mut StdRng) -> Self {
        Self {
            policy: format!("p{}", random.random_range(0..2)),
            namespace: pick(random, &["shop", "*"]),
            workload: pick(random, &[None, Some("web")]),
            images: Images::generate(random),
            has_expired: random.random_bool(0.2),
        }
    }

    fn document(&self, number: usize) -> Document {
        let expires = if self.has_expired { "2001-01-01" } else { "2999-01-01" };
        let mut spec = json!({"policy": self.policy, "reason": "Old", "expires": expires, "namespaces": [self.namespace]});
        spec["images"] = json!([self.images.glob()]);
        if let Some(name) = self.workload {
            spec["workload"] = json!({"kind": "Deployment", "name": name});
        }
        document("Exception", &format!("e{number}"), spec)
    }
}

impl Fleet {
    pub fn generate(random: &mut StdRng) -> Self {
        let policies: Vec<_> =
            (0..random.random_range(1..4)).map(|number| Policy::generate(random, number)).collect();
        let exceptions: Vec<_> =
            (0..random.random_range(0..4)).map(|_| Exception::generate(random)).collect();
        let revoked_key = pick(random, &[None, None, Some(0), Some(1)]);
        let revoked_image = pick(random, &[None, None, Some(MEMBER), Some(1)]);
        let no_match = pick(random, &["allow", "warn", "deny"]);

        let mut documents: Vec<_> = policies.iter().flat_map(Policy::documents).collect();
        documents.extend(exceptions.iter().zip(0..).map(|(exception, number)| exception.document(number)));
        documents.extend(revoked_key.map(|key| document("Revocation", "key", json!({"key": pem(key)}))));
        let revocation =
            |number| document("Revocation", "image", json!({"digest": digest(number).to_string()}));
        documents.extend(revoked_image.map(revocation));
        documents.push(document("ClusterSettings", "default", json!({"noMatch": no_match})));
        let set = PolicySet::new(&documents).unwrap();
        let tagged = random.random_range(0..IMAGES);
        Self {
            policies,
            exceptions,
            revoked_key,
            revoked_image,
            no_match,
            tagged,
            set,
            checks: [0, 1].map(check_of),
        }
    }

    pub fn describe(&self) -> String {
        let Self { policies, exceptions, revoked_key, revoked_image, no_match, tagged, .. } = self;
        format!(
            "{policies:?}\n{exceptions:?}\n{revoked_key:?} {revoked_image:?} noMatch {no_match}, tag at {tagged}"
        )
    }

    pub fn for_cluster(&self) -> ClusterPolicies {
        self.set.for_cluster("prod", &Labels::new(), |_| None, Timestamp::now())
    }

    /// Meets each need, or where `is_away` says so answers it with an outage.
    pub fn assess(&self, question: &Question<'_>, mut is_away: impl FnMut(&Need) -> bool) -> Assessment {
        let mut facts = Facts::default();
        loop {
            let needs = match advance(question, &facts) {
                Ok(assessment) => return assessment,
                Err(needs) => needs,
            };
            for need in needs {
                let away = Fault::new(Reason::RegistryUnreachable, "r.io answered 503");
                facts.learn(need.key(), if is_away(&need) { Err(away) } else { Ok(self.meet(&need)) });
            }
        }
    }

    fn meet(&self, need: &Need) -> Fact {
        match need {
            Need::Digest(_) => Fact::Digest(digest(self.tagged)),
            Need::Members(_, image) if *image == digest(INDEX) => Fact::Members([digest(MEMBER)].into()),
            Need::Members(..) => Fact::Members(Arc::default()),
            Need::Evidence(_, image, _) => {
                let key = self.checks.iter().position(|check| *check == need.key()).unwrap();
                let number = (0..IMAGES).find(|number| digest(*number) == *image).unwrap();
                let signer = format!("key:{}", PublicKey::from_pem(&pem(key)).unwrap()[0].id());
                let signature = Signature { signers: vec![signer], ..Signature::default() };
                let signatures = Vec::from_iter(is_signed(number, key).then_some(signature));
                Fact::Evidence(Arc::new(Evidence { signatures, ..Evidence::default() }))
            }
            other => panic!("no generated policy needs {other:?}"),
        }
    }
}

pub fn is_signed(number: usize, key: usize) -> bool {
    number & (1 << key) != 0
}

fn check_of(key: usize) -> Fingerprint {
    let spec = json!({"images": [{"glob": "**"}], "authorities": [{"key": {"data": pem(key)}}]});
    let set = PolicySet::new(&[document("ClusterImagePolicy", "p", spec)]).unwrap();
    let (subject, image) = (Subject::bare(), format!("r.io/a@{}", digest(0)));
    advance(&Question::new(&set, Place::nowhere(), &subject, &image), &Facts::default()).unwrap_err()[0].key()
}

impl Ask {
    pub fn generate(random: &mut StdRng) -> Self {
        let repository = random.random_bool(0.95).then(|| pick(random, &["a", "a", "b", "c"]));
        let was_checked = pick(random, &[None, None, None, Some(false), Some(true)]);
        // A Pod that is updated was pinned when it was made.
        let number =
            (was_checked.is_some() || random.random_bool(0.5)).then(|| random.random_range(0..IMAGES));
        let image = match (repository, number) {
            (None, _) => "not an image".to_owned(),
            (Some(repository), None) => format!("r.io/{repository}:v1"),
            (Some(repository), Some(number)) => format!("r.io/{repository}:v1@{}", digest(number)),
        };
        Self {
            image,
            repository,
            number,
            namespace: pick(random, &["shop", "lab"]),
            is_staged: random.random(),
            workload: pick(random, &["web", "other"]),
            is_checked: random.random_bool(0.7),
            was_checked,
        }
    }

    pub fn with_question<T>(&self, fleet: &Fleet, answer: impl FnOnce(&Question<'_>) -> T) -> T {
        let word = |is_set: bool| if is_set { "yes" } else { "no" };
        let pod = |is_checked| {
            Workload::new(WorkloadKind::POD, json!({"metadata": {"labels": {"checked": word(is_checked)}}}))
        };
        let subject = Subject { object: pod(self.is_checked), admitted_as: self.was_checked.map(pod) };
        let labels = Labels::from([("staged".to_owned(), word(self.is_staged).to_owned())]);
        let workload = WorkloadName { kind: "Deployment".to_owned(), name: self.workload.to_owned() };
        let place = Place {
            namespace: self.namespace,
            namespace_labels: Some(&labels),
            workload: &workload,
            ..Place::nowhere()
        };
        answer(&Question::new(&fleet.set, place, &subject, &self.image))
    }
}
