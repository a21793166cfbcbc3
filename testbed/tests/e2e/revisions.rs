//! A revision costs what it changes, and what is put together from changes equals what is read whole.

use countersign_client::difference;
use countersign_proto::v1::admission_service_client::AdmissionServiceClient;
use countersign_proto::v1::{ClusterState, WatchRequest};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;
use rand::{RngExt as _, SeedableRng as _};
use tonic::Streaming;

use crate::support::*;

struct Stream {
    messages: Streaming<ClusterState>,
    state: ClusterState,
}

impl Stream {
    fn open(reporter: &Reporter, takes_differences: bool) -> Self {
        let mut client = AdmissionServiceClient::new(reporter.connection.clone());
        let request = WatchRequest { takes_differences, ..WatchRequest::default() };
        let messages = http::runtime().unwrap().block_on(client.watch(request)).unwrap().into_inner();
        let mut stream = Self { messages, state: ClusterState::default() };
        assert_eq!(stream.next().difference, None);
        stream
    }

    /// Returns the message as it was sent.
    fn next(&mut self) -> ClusterState {
        let message = http::runtime().unwrap().block_on(self.messages.message()).unwrap().unwrap();
        self.state = difference::apply(self.state.clone(), message.clone());
        message
    }

    fn reach(&mut self, revision: u64) -> &ClusterState {
        while self.state.revision < revision as i64 {
            self.next();
        }
        &self.state
    }
}

fn random_document(random: &mut StdRng) -> Value {
    let name = *["a", "b", "c"].choose(random).unwrap();
    let mode = *["warn", "enforce"].choose(random).unwrap();
    let env = json!({"matchLabels": {"env": *["prod", "test"].choose(random).unwrap()}});
    let scopes = [
        json!({"namespaces": [name]}),
        json!({"clusters": ["one"]}),
        json!({"clusters": ["one", "two"], "clusterSelector": env}),
        json!({"clusterSelector": env}),
    ];
    match random.random_range(0..7) {
        0 => policy(name, mode, &format!("ghcr.io/{}/**", random.random_range(0..2)), always("fail")),
        1 => ours("Rollout", name, json!({"clusterSelector": env})),
        2 => ours("Rollout", name, json!({"stages": [{"clusterSelector": env, "mode": mode}]})),
        3 => ours("ClusterSettings", name, json!({"clusterSelector": env, "teamLabel": mode})),
        4 => ours("Revocation", name, json!({"digest": format!("sha256:{:064}", random.random_range(0..3))})),
        _ => exception_to("a", name, scopes.choose(random).unwrap().clone()),
    }
}

#[test]
fn differences_add_up_to_the_state_that_a_new_replica_reads_whole() {
    let fleet = Fleet::start(&[]);
    let reporters = ["one", "two"].map(|name| Reporter::join(&fleet, name));
    fleet.cli("cluster label one env=prod");
    let mut streams =
        reporters.each_ref().map(|reporter| [true, false].map(|takes| Stream::open(reporter, takes)));
    let mut random = StdRng::seed_from_u64(21);
    for _ in 0..60 {
        if random.random_range(0..6) == 0 {
            fleet.cli(&format!(
                "cluster label two env={} --force",
                ["prod", "test"].choose(&mut random).unwrap()
            ));
        }
        let document = random_document(&mut random);
        if random.random_range(0..3) == 0 {
            let (kind, name) =
                (document["kind"].as_str().unwrap(), document["metadata"]["name"].as_str().unwrap());
            drop(fleet.try_cli(&format!("delete {kind} {name} --force")));
        } else {
            fleet.apply(&[document]);
        }
        let revision = fleet
            .apply(&[secret("tick", json!({"n": format!("{:08}", random.random_range(0..99_999_999))}))]);
        for (reporter, [of_differences, of_whole_states]) in reporters.iter().zip(&mut streams) {
            let expected = Stream::open(reporter, true).state;
            assert_eq!(*of_differences.reach(revision), expected);
            assert_eq!(*of_whole_states.reach(revision), expected);
        }
    }
    let read_whole = fleet.another_replica().cli(&["get", "-o", "json"], "").unwrap().ok().unwrap();
    assert_eq!(fleet.cli("get -o json"), read_whole);
}

#[test]
fn a_shim_is_sent_only_what_has_changed_for_it() {
    let named = |name: &str, cluster: &str| exception_to("signed", name, json!({"clusters": [cluster]}));
    let fleet = Fleet::start(&[signed("warn"), named("first", "prod")]);
    let reporter = Reporter::join(&fleet, "prod");
    let mut of_differences = Stream::open(&reporter, true);
    let mut of_whole_states = Stream::open(&reporter, false);
    fleet.apply(&[named("second", "prod"), named("elsewhere", "staging")]);

    let listed = |state: &ClusterState| Vec::from_iter(state.exceptions.iter().map(|one| one.name.clone()));
    let message = of_differences.next();
    assert_eq!(
        (listed(&message), message.policies.len(), message.settings),
        (vec!["second".to_owned()], 0, None)
    );
    let message = of_whole_states.next();
    assert_eq!(listed(&message), ["first", "second"]);
    assert!(message.policies.len() == 1 && message.settings.is_some() && message.difference.is_none());
}

#[test]
fn a_replica_sees_a_new_owner_though_that_makes_no_revision() {
    let fleet = Fleet::start(&[]);
    let documents = [signed("warn"), policy("other", "warn", "**", always("pass"))];
    fleet.apply_with(&["--owner=git"], &documents).ok().unwrap();
    let other = fleet.another_replica();
    fleet.apply_with(&["--owner=team"], &documents[1..]).ok().unwrap();
    let prune = ["apply", "--owner=git", "--prune", "-f", "-"];
    other.cli(&prune, &documents[0].to_string()).unwrap().ok().unwrap();
    assert_eq!(fleet.sql("SELECT count(*) FROM documents WHERE until IS NULL"), "2");
}

#[test]
fn a_replica_reads_everything_again_from_a_database_with_another_history() {
    let fleet = Fleet::start(&[signed("warn")]);
    fleet.apply(&[policy("lost", "warn", "**", always("pass"))]);
    // As after a restore to the first revision, and another second one.
    fleet.sql(
        "DELETE FROM documents WHERE name = 'lost'; UPDATE revisions SET made_at = now() WHERE number = 2;
         UPDATE fleet SET stamp = gen_random_uuid()",
    );
    eventually("the other history", || !fleet.cli("get").contains("lost"));
    assert_contains(&fleet.cli("get"), "signed");
}
