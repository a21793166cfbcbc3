//! The command line.

mod adoption;
mod audit;
mod check;
mod cluster;
mod credentials;
mod doctor;
mod documents;
mod edit;
mod events;
mod examples;
mod exceptions;
mod explain;
mod files;
mod findings;
mod history;
mod images;
mod import;
mod lint;
mod listing;
mod login;
mod message;
mod output;
mod progress;
mod remote;
mod reports;
mod requests;
mod revoke;
mod rollout;
mod times;
mod token;
mod token_reset;
mod verify_bundle;
mod waves;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use remote::Remote;

use crate::serve::{self, ServeArgs};

/// Get every container image in a fleet of Kubernetes clusters signed, without breaking a deploy
#[derive(clap::Parser)]
#[command(name = "countersign", version)]
#[command(
    after_help = "Exit codes: 0 fine, 1 the answer is no (denied, invalid, refused), 2 could not do the job."
)]
pub struct Cli {
    /// How to reach the service [default: admin.yaml in the default data folder]
    #[arg(long, global = true, env = "COUNTERSIGN_CONFIG", value_name = "FILE", display_order = 100)]
    config: Option<PathBuf>,
    #[command(flatten)]
    certificate: countersign_client::ClientCertificate,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the central service
    Serve(Box<ServeArgs>),
    /// Apply policies and settings to the fleet, all of them or none
    Apply(documents::ApplyArgs),
    /// Show the fleet's policies and settings
    Get(documents::GetArgs),
    /// Delete a policy or settings
    Delete(documents::DeleteArgs),
    /// Stop trusting a key, an identity or a digest
    Revoke(revoke::Args),
    /// Sign in through the fleet's identity provider
    Login(login::Args),
    /// Forget that login
    Logout,
    /// Say who the service takes you for
    Whoami(output::OutputArgs),
    /// Make, rotate and withdraw tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Add, change and list clusters
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// List warnings and denials, newest first
    Events(events::Args),
    /// List the workloads that fail a policy now
    Findings(findings::Args),
    /// List the images that workloads have, with who signed them, or what ran on a day
    Images(images::Args),
    /// Look up who signed the images that no policy has verified
    Discover(images::discover::Args),
    /// Print warn policies that fit what runs, ready to apply
    Suggest(output::OutputArgs),
    /// Count the workloads that pass and fail
    Adoption(adoption::Args),
    /// Say where each policy is ready to enforce, and why not
    Readiness(reports::ReadinessArgs),
    /// Enforce a policy, if that breaks nothing
    Promote(rollout::PromoteArgs),
    /// Take a policy back to warn
    Demote(rollout::DemoteArgs),
    /// Follow and steer the waves in which a policy comes to enforce
    #[command(subcommand)]
    Rollout(waves::Command),
    /// List exceptions with what they cover, the soonest to expire first; ask for one, or answer
    Exceptions(exceptions::Args),
    /// Judge workloads again, with nothing taken from the cache
    Rescan(reports::RescanArgs),
    /// List every change to documents, tokens and clusters, newest first
    Audit(audit::Args),
    /// List the revisions of the documents, newest first, or show one
    History(history::HistoryArgs),
    /// Restore the documents of an earlier revision
    Rollback(history::RollbackArgs),
    /// Say why an image passes or fails the fleet's policies
    Explain(explain::Args),
    /// Print a cluster's policy-controller policies and scope, or Notation's trust policy, ready to apply
    Import(import::Args),
    /// Check the service, its database, certificates, registries and clusters
    Doctor(output::OutputArgs),
    /// Print the config in use, with its token
    Config {
        /// Leave the token out, for those who sign in and for pipelines
        #[arg(long)]
        no_token: bool,
    },
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Check policy files for mistakes (needs no service)
    Lint(lint::Args),
    /// Judge images or manifests as a cluster would, or by policy files
    Check(check::Args),
    /// Verify a Sigstore bundle for a file or digest (needs no service)
    VerifyBundle(verify_bundle::Args),
    #[command(hide = true, name = countersign_rules::WORKER_COMMAND)]
    RuleWorker {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
}

/// How a command ended, if it could do its job.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Yes,
    No,
}

/// An error that is an answer: the job was done, and the request is refused.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

fn command() -> clap::Command {
    examples::add_to(<Cli as clap::CommandFactory>::command())
}

impl Cli {
    /// Exits if the arguments are wrong, or ask for help.
    pub fn from_arguments() -> Self {
        clap::FromArgMatches::from_arg_matches(&command().get_matches()).unwrap_or_else(|error| error.exit())
    }

    pub async fn run(self) -> ExitCode {
        let telemetry = match &self.command {
            Command::Serve(args) => args.telemetry,
            _ => countersign_support::telemetry::TelemetryArgs::default(),
        };
        match self.dispatch().await {
            Ok(Answer::Yes) => ExitCode::SUCCESS,
            Ok(Answer::No) => ExitCode::from(1),
            Err(error) => {
                telemetry.report_fatal(&error);
                ExitCode::from(if error.is::<Refusal>() { 1 } else { 2 })
            }
        }
    }

    async fn dispatch(self) -> anyhow::Result<Answer> {
        let remote = async || Remote::open(self.config.as_deref(), &self.certificate).await;
        let as_written = async || Remote::open_as_written(self.config.as_deref(), &self.certificate).await;
        match self.command {
            Command::Serve(args) => serve::run(*args).await.map(|()| Answer::Yes),
            Command::Apply(args) => documents::apply(&remote().await?, args).await,
            Command::Get(args) => documents::get(&remote().await?, args).await,
            Command::Delete(args) => documents::delete(&remote().await?, args).await,
            Command::Cluster(command) => cluster::run(&remote().await?, command).await,
            Command::Events(args) => events::run(&remote().await?, args).await,
            Command::Findings(args) => findings::run(&remote().await?, args).await,
            Command::Adoption(args) => adoption::run(&remote().await?, args).await,
            Command::Images(args) => images::run(&remote().await?, args).await,
            Command::Discover(args) => images::discover::run(&remote().await?, args).await,
            Command::Suggest(output) => images::suggest::run(&remote().await?, &output).await,
            Command::Audit(args) => audit::run(&remote().await?, args).await,
            Command::Readiness(args) => reports::readiness(&remote().await?, args).await,
            Command::Promote(args) => rollout::promote(&remote().await?, args).await,
            Command::Demote(args) => rollout::demote(&remote().await?, args).await,
            Command::Rollout(command) => waves::run(&remote().await?, command).await,
            Command::Exceptions(args) => exceptions::run(&remote().await?, args).await,
            Command::Rescan(args) => reports::rescan(&remote().await?, args).await,
            Command::History(args) => history::history(&remote().await?, args).await,
            Command::Rollback(args) => history::rollback(&remote().await?, args).await,
            Command::Revoke(args) => revoke::run(&remote().await?, args).await,
            Command::Token(token::Command::Remote(command)) => token::run(&remote().await?, command).await,
            Command::Token(token::Command::Reset(args)) => {
                token_reset::run(self.config.as_deref(), args).await
            }
            Command::Login(args) => login::login(as_written().await?, &self.certificate, args).await,
            Command::Logout => login::logout(&as_written().await?).await,
            Command::Whoami(output) => login::whoami(&remote().await?, &output).await,
            Command::Doctor(output) => doctor::run(&remote().await?, &output).await,
            Command::Import(import::Args { notation: Some(folder), .. }) => import::from_notation(&folder),
            Command::Import(args) => {
                let is_set_up = self.config.is_some() || Remote::config_file(None).is_ok();
                import::run(if is_set_up { Some(remote().await?) } else { None }, args).await
            }
            Command::Config { no_token } => {
                let mut access =
                    countersign_client::Access::read_config(&Remote::config_file(self.config.as_deref())?)?;
                if no_token {
                    access.token.clear();
                }
                output::print(access.to_yaml().trim_end()).map(|()| Answer::Yes)
            }
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut command(), "countersign", &mut script);
                output::print(String::from_utf8(script)?.trim_end()).map(|()| Answer::Yes)
            }
            Command::Lint(args) => lint::run(&args).await,
            Command::Explain(args) => explain::run(&remote().await?, args).await,
            Command::VerifyBundle(args) => verify_bundle::run(args),
            Command::RuleWorker { command } => Ok(countersign_rules::work(&command).map(|()| Answer::Yes)?),
            Command::Check(args) if args.has_policy_files() => check::with_files(args).await,
            Command::Check(args) => check::in_cluster(&remote().await?, args).await,
        }
    }
}
