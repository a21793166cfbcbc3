//! The answer about one image or object, and its messages.

use std::collections::BTreeSet;

use countersign_workload::Digest;
use countersign_workload::text::{headline, one_line};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::exception::{Exception, is_end_told};
use crate::reason::{Cause, Class, Reason};
use crate::staging::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Allow,
    Warn,
    Deny,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// The digest that the tag led to. None where no tag was resolved.
    pub digest: Option<Digest>,
    /// Nothing enforces on the image, so it is stored as it is written.
    pub may_keep_tag: bool,
    pub passes: Vec<Pass>,
    pub findings: Vec<Finding>,
    /// Whose valid signatures the image has, as a revocation names them.
    pub signers: BTreeSet<String>,
}

/// A policy that the image passes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pass {
    pub policy: String,
    pub mode: Mode,
    /// The policy's entry in the results annotation, as JSON.
    pub result_json: String,
    /// The policy's fingerprint. None where the pass rests on the object too.
    pub fingerprint: Option<String>,
    /// The signatures that it rests on, or their certificates, end then.
    pub expires: Option<Timestamp>,
}

/// One thing that is wrong, and what it alone leads to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Finding {
    /// None where the finding comes from no policy in particular.
    pub policy: Option<String>,
    /// Empty where the finding is about the object.
    pub image: String,
    pub reason: Reason,
    /// The code of a reason that only a newer service knows, which is passed on as it came.
    pub newer_code: Option<String>,
    /// One line: cause, image and policy, then the detail, then what to do.
    pub message: String,
    /// The message ends with this, which says where the policy's author offers help. It may be empty.
    pub ending: String,
    pub outcome: Outcome,
    pub waiver: Option<Waiver>,
    /// When the exception that lets it through ends, if the team is to be told of that.
    pub deadline: Option<Timestamp>,
    /// A revoked signer has signed the image for this policy. The reason may be a fault all the same.
    pub has_revoked_signer: bool,
}

/// What lets a finding through.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Waiver {
    /// With the Exception's name.
    Exception(String),
    BreakGlass,
}

impl Outcome {
    pub fn worst(outcomes: impl IntoIterator<Item = Self>) -> Self {
        let mut worst = Self::Allow;
        for outcome in outcomes {
            match outcome {
                Self::Deny => return Self::Deny,
                Self::Warn => worst = Self::Warn,
                Self::Allow => {}
            }
        }
        worst
    }

    /// The word used in annotations, metrics and JSON.
    pub fn word(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Warn => "warn",
            Self::Deny => "deny",
        }
    }
}

/// What a failure in this mode leads to.
impl From<Mode> for Outcome {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Warn => Self::Warn,
            Mode::Enforce => Self::Deny,
        }
    }
}

impl Pass {
    /// A team is told this long before that a pass ends.
    pub const NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);

    /// The warning about a pass that ends soon. The date comes first, since clients cut warnings short.
    pub fn notice(&self, image: &str, now: Timestamp) -> Option<String> {
        let expires = self.expires.filter(|expires| now.duration_until(*expires) <= Self::NOTICE)?;
        let opening = headline(&format!("signature ends {expires:.0}"), image, Some(&self.policy));
        Some(one_line(&format!(
            "{opening} It or its certificate expires then. Sign it again: notation sign --key KEY {image}"
        )))
    }
}

impl Verdict {
    /// Whether something that is away kept a policy from being checked.
    pub fn has_outage(&self) -> bool {
        self.findings.iter().any(Finding::is_outage)
    }

    pub fn outcome(&self) -> Outcome {
        Outcome::worst(self.findings.iter().map(|finding| finding.outcome))
    }
}

impl Finding {
    pub fn new(image: &str, policy: Option<&str>, outcome: Outcome, cause: &Cause) -> Self {
        let opening = headline(cause.reason.cause(), image, policy);
        let detail = cause.detail.trim_end_matches('.');
        let fix = cause.reason.fix(cause.tool).replace("IMAGE", image);
        let message = one_line(&format!("{opening} {detail}. {fix}"));
        Self { image: image.to_owned(), ..Self::about_object(policy, outcome, cause.reason, message) }
    }

    pub fn about_object(policy: Option<&str>, outcome: Outcome, reason: Reason, message: String) -> Self {
        let policy = policy.map(str::to_owned);
        Self {
            policy,
            image: String::new(),
            reason,
            newer_code: None,
            message,
            ending: String::new(),
            outcome,
            waiver: None,
            deadline: None,
            has_revoked_signer: false,
        }
    }

    /// Ends the message with a policy's help, if it has any.
    pub fn with_help(self, help: Option<&str>) -> Self {
        let ending = help.map(help_ending).unwrap_or_default();
        Self { message: self.message + &ending, ending, ..self }
    }

    /// Adds a sentence to the message, before its ending.
    pub fn remark(&mut self, sentence: &str) {
        self.message = format!("{} {}{}", self.before_ending(), one_line(sentence), self.ending);
    }

    fn before_ending(&self) -> &str {
        self.message.strip_suffix(&self.ending).unwrap_or(&self.message)
    }

    /// Records the exception that lets it through, if there is one.
    pub fn excepted_by(self, exception: Option<&Exception>, now: Timestamp) -> Self {
        let Some(Exception { name, expires, .. }) = exception else { return self };
        Self {
            waiver: Some(Waiver::Exception(name.clone())),
            deadline: is_end_told(name, *expires, now).then_some(*expires),
            ..self
        }
    }

    /// The warning about an exception that ends. The date comes first, since clients cut warnings short.
    pub fn notice(&self) -> Option<String> {
        let (deadline, exception) = (self.deadline?, self.exception()?);
        // A CEL policy's message is its author's, and may have no full stop.
        let message = self.before_ending().trim_end_matches('.');
        let ending = &self.ending;
        Some(format!("exception ends {deadline:.0}: {message}. Until then, {exception} covers this.{ending}"))
    }

    pub fn involves_revocation(&self) -> bool {
        self.has_revoked_signer || self.reason == Reason::Revoked
    }

    pub fn denies(&self) -> bool {
        self.outcome == Outcome::Deny
    }

    pub(crate) fn is_outage(&self) -> bool {
        self.reason.class() == Class::Outage && self.waiver.is_none()
    }

    /// The stable name of its reason, as events and JSON output have it.
    pub fn code(&self) -> &str {
        self.newer_code.as_deref().unwrap_or(self.reason.code())
    }

    /// The name of the Exception that lets it through.
    pub fn exception(&self) -> Option<&str> {
        match &self.waiver {
            Some(Waiver::Exception(name)) => Some(name),
            Some(Waiver::BreakGlass) | None => None,
        }
    }
}

/// How a policy's help is put at the end of its messages.
pub fn help_ending(help: &str) -> String {
    format!(" Help: {help}")
}

impl Waiver {
    /// Break glass is recorded as an exception of this name.
    pub const BREAK_GLASS: &str = "break-glass";

    pub fn name(&self) -> &str {
        match self {
            Self::Exception(name) => name,
            Self::BreakGlass => Self::BREAK_GLASS,
        }
    }
}
