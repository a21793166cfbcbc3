//! How long the cache trusts what it holds.

use std::time::Duration;

use countersign_support::process::parse_time;

#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Cache")]
pub struct Lifetimes {
    /// Verify a pass again, in the background, once it is this old
    #[arg(long = "refresh-pass-after", env = "COUNTERSIGN_REFRESH_PASS_AFTER", default_value = "1h")]
    #[arg(value_name = "TIME", value_parser = parse_time)]
    pub refresh: Duration,
    /// Serve a pass for this long while it cannot be verified again
    #[arg(long = "keep-pass-for", env = "COUNTERSIGN_KEEP_PASS_FOR", default_value = "24h")]
    #[arg(value_name = "TIME", value_parser = parse_time)]
    pub pass: Duration,
    /// Look again for an image with no valid signature after this long
    #[arg(long = "keep-failure-for", env = "COUNTERSIGN_KEEP_FAILURE_FOR", default_value = "10s")]
    #[arg(value_name = "TIME", value_parser = parse_time)]
    pub failure: Duration,
    /// Ask again what a tag points to after this long
    #[arg(long = "keep-tag-for", env = "COUNTERSIGN_KEEP_TAG_FOR", default_value = "5s")]
    #[arg(value_name = "TIME", value_parser = parse_time)]
    pub tag: Duration,
    /// Fetch KMS keys and trust roots again after this long
    #[arg(long = "refresh-trust-after", env = "COUNTERSIGN_REFRESH_TRUST_AFTER", default_value = "15m")]
    #[arg(value_name = "TIME", value_parser = parse_time)]
    pub trust: Duration,
    /// Let a shim reuse a decision for this long, up to 10s, unless one of the times above ends sooner
    #[arg(long = "reuse-decision-for", env = "COUNTERSIGN_REUSE_DECISION_FOR", default_value = "3s")]
    #[arg(value_name = "TIME", value_parser = parse_time)]
    pub reuse: Duration,
}

impl Lifetimes {
    /// For a command that runs once and should see each image one way throughout.
    pub const ONE_RUN: Self = {
        let hour = Duration::from_secs(3600);
        Self { refresh: hour, pass: hour, failure: hour, tag: hour, trust: hour, reuse: hour }
    };
}
