//! What application teams get: their own view, single sign-on, a gate for CI, requests and notifications.

mod gate;
mod id_tokens;
mod isolation;
mod kubectl;
mod notifications;
mod planner;
mod requests;
mod sign_in;
mod transport;

use countersign_proto::to_timestamp;
use countersign_proto::v1::{Event, Finding, Outcome};

use crate::support::*;

/// Each is an event of its own, of a Pod of this Deployment.
fn denial(team: &str, namespace: &str, workload: &str, policy: &str) -> Event {
    let finding = Finding {
        policy: policy.into(),
        image: format!("r.test/{team}/denied:v1"),
        reason: "no-signature".into(),
        message: format!("no signature: the image of {workload}"),
        outcome: Outcome::Deny.into(),
        ..Finding::default()
    };
    let id = format!("{:032x}", rand::random::<u128>());
    Event {
        time: Some(to_timestamp(jiff::Timestamp::now())),
        namespace: namespace.into(),
        kind: "Pod".into(),
        name: format!("{workload}-{id:.5}"),
        id,
        user: format!("user-of-{team}"),
        workload_kind: "Deployment".into(),
        workload_name: workload.into(),
        team: team.into(),
        outcome: Outcome::Deny.into(),
        findings: vec![finding],
        ..Event::default()
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}
