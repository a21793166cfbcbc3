//! The few changes that can be made on the page. Each does no more when it is sent twice.

use axum::Form;
use axum::response::Redirect;
use countersign_decision::WorkloadName;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::links::{self, link};
use super::visit::Visit;
use crate::app::exceptions::ExceptionRequest;
use crate::app::rollouts::waves::Steering;
use crate::app::{Error, Result};

/// Each form has some of these.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Fields {
    policy: String,
    cluster: String,
    namespace: String,
    kind: String,
    name: String,
    reason: String,
    expires: String,
    answer: String,
    message: String,
    image: String,
}

pub(super) async fn request_exception(visit: Visit, Form(form): Form<Fields>) -> Result<Redirect> {
    let day = form.expires.parse::<Date>().and_then(|day| day.to_zoned_datetime(TimeZone::UTC));
    let request = ExceptionRequest {
        policy: form.policy,
        namespace: form.namespace,
        clusters: vec![form.cluster],
        workload: Some(WorkloadName { kind: form.kind, name: form.name }),
        images: Vec::new(),
        reason: form.reason,
        expires: day.map_err(|_| Error::input("give the end as a day, such as 2027-03-01"))?.timestamp(),
    };
    visit.app.request_exception(&visit.caller(""), &request).await?;
    Ok(Redirect::to("exceptions"))
}

pub(super) async fn answer_request(visit: Visit, Form(form): Form<Fields>) -> Result<Redirect> {
    let approves = match form.answer.as_str() {
        "approve" => true,
        "reject" => false,
        _ => return Err(Error::input("the answer is approve or reject")),
    };
    visit.app.answer_request(&visit.caller(&form.message), &form.name, approves).await?;
    Ok(Redirect::to("exceptions"))
}

pub(super) async fn approve_wave(visit: Visit, Form(form): Form<Fields>) -> Result<Redirect> {
    visit.app.steer_rollout(&visit.caller(""), &form.policy, &Steering::Approve(Some(form.name))).await?;
    Ok(Redirect::to(&links::policy(&form.policy)))
}

pub(super) async fn check_again(visit: Visit, Form(form): Form<Fields>) -> Result<Redirect> {
    visit.app.recheck(&visit.principal, &crate::wire::storable(&form.image)).await?;
    Ok(Redirect::to(&link("image", &[("image", &form.image), ("asked", "yes")])))
}
