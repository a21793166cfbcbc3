//! The defaults of Jobs and CronJobs.

use serde_json::Value;

use super::apps::inherit_labels;
use super::pod_spec::TEMPLATE;
use super::{METADATA, SELECTOR, object_with};
use crate::json::{self, Object};
use crate::shape::{Field::*, Shape};

/// Stands for the random one, so that verdicts repeat.
const UID: &str = "00000000-0000-0000-0000-000000000000";
const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";

pub const JOB: Shape = object_with!(JOB_SPEC.then(default_job)).then(label_job);

pub const CRON_JOB: Shape = object_with!(Shape::of(&[
    ("concurrencyPolicy", Text("Allow")),
    ("failedJobsHistoryLimit", Number(1)),
    ("jobTemplate", Always(&Shape::of(&[("metadata", Always(&METADATA)), ("spec", Always(&JOB_SPEC))]))),
    ("startingDeadlineSeconds", Kept),
    ("successfulJobsHistoryLimit", Number(3)),
    ("suspend", Flag(false)),
]));

/// A CronJob's template gets none of a Job's defaults, so they are not in this table.
const JOB_SPEC: Shape = Shape::of(&[
    ("activeDeadlineSeconds", Kept),
    ("backoffLimit", Kept),
    ("backoffLimitPerIndex", Kept),
    ("completions", Kept),
    ("manualSelector", Kept),
    ("maxFailedIndexes", Kept),
    ("parallelism", Kept),
    ("podFailurePolicy", Nested(&Shape::of(&[("rules", Nested(&FAILURE_RULE))]))),
    ("selector", Nested(&SELECTOR)),
    ("suspend", Kept),
    ("template", Always(&TEMPLATE)),
    ("ttlSecondsAfterFinished", Kept),
]);

const FAILURE_RULE: Shape =
    Shape::of(&[("onPodConditions", Nested(&Shape::of(&[("status", Text("True"))])))]);

fn default_job(spec: &mut Object) {
    if !spec.contains_key("parallelism") {
        json::default(spec, "completions", 1);
    }
    json::default(spec, "parallelism", 1);
    let retries = if spec.contains_key("backoffLimitPerIndex") { i32::MAX } else { 6 };
    json::default(spec, "backoffLimit", retries);
    let replacement = if spec.contains_key("podFailurePolicy") { "Failed" } else { "TerminatingOrFailed" };
    json::default(spec, "podReplacementPolicy", replacement);
    json::default(spec, "completionMode", "NonIndexed");
    json::default(spec, "manualSelector", false);
    json::default(spec, "suspend", false);
}

fn label_job(job: &mut Object) {
    let name = json::at(job, &["metadata", "name"]).and_then(Value::as_str).unwrap_or_default().to_owned();
    if json::at(job, &["spec", "manualSelector"]) == Some(&Value::Bool(false)) {
        if let Some(labels) = json::descendant(job, &["spec", "template", "metadata", "labels"]) {
            json::default(labels, "batch.kubernetes.io/job-name", name.as_str());
            json::default(labels, "job-name", name);
            json::default(labels, UID_LABEL, UID);
            json::default(labels, "controller-uid", UID);
        }
        if let Some(selector) = json::descendant(job, &["spec", "selector", "matchLabels"]) {
            json::default(selector, UID_LABEL, UID);
        }
    }
    inherit_labels(job);
}
