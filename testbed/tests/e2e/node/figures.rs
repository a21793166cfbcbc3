//! The figures go by what a real node runs.

use countersign_testbed::node::{self, Node};

use super::await_running;
use crate::support::*;

fn named(name: &str, image: &Image) -> Value {
    with(pod(&image.tagged()), "/metadata/name", name.into())
}

fn states(fleet: &Fleet) -> String {
    fleet.sql("SELECT string_agg(name || ' ' || state, ', ' ORDER BY name) FROM reporting.workloads")
}

#[test]
#[cfg_attr(not(is_root), ignore = "a node needs root")]
fn they_are_right_for_an_index_a_static_pod_and_a_tag_that_moves() {
    let name = "node::figures::they_are_right_for_an_index_a_static_pod_and_a_tag_that_moves";
    node::isolated(name, figures).unwrap();
}

fn figures() {
    let fleet = Fleet::start(&[signed("warn")]);
    let cluster = Cluster::start_for_node().unwrap();
    let node = Node::start(&cluster, &fleet.registry).unwrap();
    let member = Member::on(cluster, &fleet.service, "prod", &[], &[]);
    let running = |pod: &str| await_running(member.cluster(), &member.namespace, pod);
    let push = |repository: &str| fleet.proxy.front(fleet.registry.push_sleeper(repository, "v1").unwrap());
    let push_signed = |repository: &str| {
        let image = push(repository);
        RELEASE.sign(&image, Legacy).unwrap();
        image
    };

    let index = fleet.proxy.front(fleet.registry.push_multi_arch_sleeper("multi", "v1").unwrap());
    RELEASE.sign(&index, Legacy).unwrap();
    member.create(&named("multi", &index)).admitted();
    member.create(&named("was-signed", &push_signed("was-signed"))).admitted();
    member.create(&named("was-unsigned", &push("was-unsigned"))).warned("no signature", "signed");
    let unsigned = push("static");
    let static_pod = with(named("static", &unsigned), "/metadata/namespace", member.namespace.clone().into());
    node.add_static_pod("static", &static_pod).unwrap();
    for pod in ["multi", "was-signed", "was-unsigned", "static-node"] {
        assert!(!image_of(&running(pod)).contains('@'), "{pod}");
    }
    let expected = "multi passing, static-node failing, was-signed passing, was-unsigned failing";
    eventually("the first figures", || states(&fleet) == expected);

    push("was-signed");
    push_signed("was-unsigned");
    push_signed("static");
    // The kubelet makes the mirror Pod again, now under enforce, and while its tag is signed.
    member.reach(fleet.apply(&[signed("enforce")]));
    let first_mirror = running("static-node")["metadata"]["uid"].clone();
    member.kubectl("delete pod static-node --wait=false").admitted();
    eventually("a new mirror Pod", || running("static-node")["metadata"]["uid"] != first_mirror);
    let mirror = running("static-node");
    assert_eq!((image_of(&mirror), results_of(&mirror)), (unsigned.tagged().as_str(), Value::Null));

    let uid = "SELECT uid FROM workloads WHERE name = 'static-node'";
    eventually("the new mirror Pod's report", || mirror["metadata"]["uid"] == fleet.sql(uid));
    fleet.cli("rescan --wait");
    fleet.await_failing(&["prod/static-node", "prod/was-signed", "prod/was-unsigned"]);
    let verdicts =
        fleet.sql("SELECT string_agg(name || ' ' || verdict, ', ' ORDER BY name) FROM reporting.findings");
    assert_eq!(verdicts, "static-node running, was-signed restart, was-unsigned running");
    assert_eq!(fleet.json("findings")[0]["image"], unsigned.pinned());
}
