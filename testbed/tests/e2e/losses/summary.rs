//! The shims' summary holds any number of exceptions.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::*;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

fn random_image() -> String {
    format!("registry.test/app@sha256:{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>())
}

fn exception(image: &str, namespace: &str) -> Value {
    let spec = json!({
        "policy": "banned", "reason": "legacy", "expires": "2099-01-01", "namespaces": [namespace], "images": [image],
    });
    ours("Exception", &format!("x{:032x}", rand::random::<u128>()), spec)
}

/// The summary's entry for the revision's settings and exceptions. It is empty where there is none.
fn state_entry(member: &Member) -> Vec<u8> {
    let command =
        "get configmap countersign-shim --namespace countersign-system -o jsonpath={.binaryData.state}";
    BASE64_STANDARD.decode(member.kubectl(command).0.stdout).unwrap()
}

#[test]
fn a_new_shim_starts_in_an_outage_with_19999_exceptions() {
    let mut fleet = fleet_that_denies();
    let mut member = join_with_tenant(&fleet, "prod");
    eventually("the first summary", || state_entry(&member).starts_with(&GZIP_MAGIC));
    let first_entry = state_entry(&member);
    let images: Vec<String> = (0..19_999).map(|_| random_image()).collect();
    let exceptions: Vec<Value> = images.iter().map(|image| exception(image, &member.namespace)).collect();
    let revision = fleet.apply(&exceptions);
    eventually("the second summary", || state_entry(&member) != first_entry);
    let entry = state_entry(&member);
    assert!(!entry.is_empty(), "the exceptions are left out");
    // A shim of the first release would take whatever it can unpack there for the whole.
    assert!(!entry.starts_with(&GZIP_MAGIC));

    fleet.service.stop(SIGKILL).unwrap();
    member.shim.stop(SIGKILL).unwrap();
    std::fs::remove_dir_all(member.shim.state_dir()).unwrap();
    member.shim.resume().unwrap();
    member.reach(revision);
    for image in images.iter().step_by(5000) {
        run_as_tenant(&member, image).0.ok().unwrap();
    }
    assert!(run_as_tenant(&member, &random_image()).denial().is_some());
}
