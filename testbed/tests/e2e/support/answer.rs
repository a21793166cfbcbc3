//! What kubectl said about a request.

use super::*;

#[must_use]
pub struct Answer(pub Output);

impl Answer {
    pub fn warnings(&self) -> Vec<&str> {
        self.0.stderr.lines().filter_map(|line| line.strip_prefix("Warning: ")).collect()
    }

    pub fn denial(&self) -> Option<&str> {
        self.0.stderr.split_once("images.countersign.dev\" denied the request: ").map(|(_, text)| text)
    }

    /// Admitted with no warning. Returns the object, if kubectl printed one.
    #[track_caller]
    pub fn admitted(self) -> Value {
        assert!(self.0.is_ok() && self.warnings().is_empty(), "not admitted quietly: {}", self.0.stderr);
        serde_json::from_str(&self.0.stdout).unwrap_or_default()
    }

    /// Admitted with exactly one warning, whose first 120 characters give this cause and policy.
    #[track_caller]
    pub fn warned(self, cause: &str, policy: &str) -> Value {
        assert!(
            self.0.is_ok() && self.warnings().len() == 1,
            "not admitted with one warning: {}",
            self.0.stderr
        );
        assert_opens_with(self.warnings()[0], cause, policy);
        serde_json::from_str(&self.0.stdout).unwrap_or_default()
    }

    /// Returns the message, whose first 120 characters give this cause and policy.
    #[track_caller]
    pub fn denied(&self, cause: &str, policy: &str) -> String {
        let message =
            self.denial().unwrap_or_else(|| panic!("not denied: {}{}", self.0.stderr, self.0.stdout));
        assert_opens_with(message, cause, policy);
        message.to_owned()
    }
}

/// An empty `policy` means that none is named.
#[track_caller]
fn assert_opens_with(message: &str, cause: &str, policy: &str) {
    let opening: String = message.chars().take(120).collect();
    assert!(opening.starts_with(&format!("{cause}: ")), "expected the cause {cause:?} in: {message}");
    let named = opening
        .split_once("(policy ")
        .and_then(|(_, rest)| rest.split_once(')'))
        .map_or("", |(name, _)| name);
    assert_eq!(named, policy, "in: {message}");
}
