//! Two replicas, two clusters with two shims each, and the ways to hurt them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rand::{Rng, RngExt as _};
use reqwest::Method;

use super::checker::{Answered, Kind, Verdict};
use crate::support::*;

#[derive(Clone, Copy)]
pub enum Fault {
    Shim(Signal),
    Replica(Signal),
    BothReplicas(Signal),
    /// A shim is killed, and starts again, while no replica runs.
    ShimInAnOutage,
    PostgresCrash,
    PostgresPause,
    RegistryDown,
    RegistryHangs,
}

pub const FAULTS: [Fault; 13] = [
    Fault::Shim(SIGKILL),
    Fault::Shim(SIGSTOP),
    Fault::Shim(SIGTERM),
    Fault::Replica(SIGKILL),
    Fault::Replica(SIGSTOP),
    Fault::Replica(SIGTERM),
    Fault::BothReplicas(SIGKILL),
    Fault::BothReplicas(SIGSTOP),
    Fault::ShimInAnOutage,
    Fault::PostgresCrash,
    Fault::PostgresPause,
    Fault::RegistryDown,
    Fault::RegistryHangs,
];

pub struct World {
    pairs: [Pair; 2],
    fleet: Fleet,
    replica: Service,
    postgres: Postgres,
}

/// What a client needs of a cluster.
pub struct Door {
    member: Arc<Member>,
    balancer: Arc<Balancer>,
    is_enforced: bool,
    images: Vec<(Kind, String)>,
}

impl World {
    /// The first door is that of the cluster that warns.
    pub fn start() -> (Self, [Door; 2]) {
        let postgres = Postgres::start().unwrap();
        let staged = ours(
            "Rollout",
            "signed",
            json!({"stages": [{"clusterSelector": {"matchLabels": {"env": "prod"}}, "mode": "enforce"}]}),
        );
        let mut fleet = Fleet::start_on(postgres.new_database().unwrap(), &[], &[signed("warn"), staged]);
        let mut replica = fleet.another_replica();
        let urls =
            [&fleet.service, &replica].map(|service| format!("--advertise-url=https://{}", service.address));
        for service in [&mut fleet.service, &mut replica] {
            service.restart_with(&[&urls[0], &urls[1]], &[]).unwrap();
        }
        let images = [
            (Kind::Running, fleet.signed("running")),
            (Kind::Signed, fleet.signed_by(&RELEASE, Bundle, "new")),
            (Kind::Unsigned, fleet.unsigned("unsigned")),
        ];
        let pairs = ["dev", "prod"].map(|name| Pair::join(&fleet.service, name, &[]));
        for pair in &pairs {
            let mut running = pod(&images[0].1.tagged());
            running["metadata"]["name"] = "taken".into();
            pair.member.create(&running).admitted();
            pair.shims.iter().for_each(|shim| await_remembered(shim, &images[0].1));
        }
        // A tag costs a registry request each time, so most requests name a digest.
        let spellings = |(kind, image): &(Kind, Image)| {
            [image.tagged(), image.pinned(), image.pinned(), image.pinned()].map(|name| (*kind, name))
        };
        let doors = [0, 1].map(|index| Door {
            member: Arc::clone(&pairs[index].member),
            balancer: Arc::clone(&pairs[index].balancer),
            is_enforced: index == 1,
            images: images
                .iter()
                .flat_map(spellings)
                .filter(|(kind, name)| *kind != Kind::Running || name.contains('@'))
                .collect(),
        });
        (Self { pairs, fleet, replica, postgres }, doors)
    }

    /// Makes the fault, runs `meanwhile`, and mends it. `target` is below 4.
    pub fn suffer(&mut self, fault: Fault, target: usize, meanwhile: impl FnOnce()) {
        let Self { pairs, fleet, replica, postgres } = self;
        let (pair, shim) = (&mut pairs[target / 2], target % 2);
        match fault {
            Fault::Shim(signal) => pair.without_shim(shim, signal, meanwhile),
            Fault::Replica(signal) => {
                without(if shim == 0 { &mut fleet.service } else { replica }, signal, meanwhile)
            }
            Fault::BothReplicas(signal) => {
                without(&mut fleet.service, signal, || without(replica, signal, meanwhile))
            }
            Fault::ShimInAnOutage => without(&mut fleet.service, SIGKILL, || {
                without(replica, SIGKILL, || {
                    pair.without_shim(shim, SIGKILL, || ());
                    meanwhile();
                })
            }),
            Fault::PostgresCrash => {
                postgres.stop();
                meanwhile();
                postgres.resume().unwrap();
            }
            Fault::PostgresPause => postgres.paused(meanwhile).unwrap(),
            Fault::RegistryDown | Fault::RegistryHangs => {
                match fault {
                    Fault::RegistryDown => fleet.fail_with(503),
                    _ => fleet
                        .proxy
                        .behave(Behaviour { delay: Duration::from_secs(60), ..Behaviour::default() }),
                }
                meanwhile();
                fleet.recover();
                fleet.proxy.take_requests();
            }
        }
    }

    pub fn apply_everywhere(&self, documents: &[Value]) {
        let revision = self.fleet.apply(documents);
        self.pairs
            .iter()
            .flat_map(|pair| &pair.shims)
            .for_each(|shim| eventually("a shim to follow", || shim.revision() == Some(revision)));
    }

    pub fn events_when_settled(&self) -> Vec<(String, Verdict)> {
        for shim in self.pairs.iter().flat_map(|pair| &pair.shims) {
            eventually("a spool to drain", || shim.metric("countersign_shim_spool_bytes", &[]).unwrap() == 0);
        }
        let verdict = |event: &Value| match event["result"].as_str()? {
            "warn" => Some(Verdict::Warn),
            "deny" => Some(Verdict::Deny),
            _ => None,
        };
        let recorded =
            |event: &Value| Some((event["findings"][0]["container"].as_str()?.to_owned(), verdict(event)?));
        self.fleet.events().iter().filter_map(recorded).collect()
    }
}

fn without(service: &mut Service, signal: Signal, meanwhile: impl FnOnce()) {
    if signal == SIGSTOP {
        service.process().unwrap().signal(SIGSTOP).unwrap();
        meanwhile();
        service.process().unwrap().signal(SIGCONT).unwrap();
    } else {
        service.stop(signal).unwrap();
        meanwhile();
        service.resume().unwrap();
    }
}

impl Door {
    /// The Pod's name is taken, so it goes through all of admission and is then not stored.
    pub fn admit(&self, number: usize, random: &mut impl Rng) -> Answered {
        let ((kind, image), id) =
            (&self.images[random.random_range(0..self.images.len())], format!("request-{number}"));
        let pod =
            json!({"metadata": {"name": "taken"}, "spec": {"containers": [{"name": id, "image": image}]}});
        let (path, start) = (format!("/api/v1/namespaces/{}/pods", self.member.namespace), Instant::now());
        let reply = self.member.cluster().api(Method::POST, &path, Some(&pod)).unwrap();
        let (verdict, said) = match (reply.status, reply.text()) {
            (StatusCode::CONFLICT, _) if reply.headers.contains_key("warning") => {
                (Verdict::Warn, String::new())
            }
            (StatusCode::CONFLICT, _) => (Verdict::Allow, String::new()),
            (_, said) if said.contains("denied the request") => (Verdict::Deny, said),
            (_, said) => (Verdict::CutOff, said),
        };
        Answered {
            id,
            is_enforced: self.is_enforced,
            kind: *kind,
            verdict,
            lost_a_shim: self.balancer.has_cut_since(start),
            said,
        }
    }
}
