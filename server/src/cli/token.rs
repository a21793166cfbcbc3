//! `countersign token`, and the files that hold a token.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context as _;
use countersign_client::Access;
use countersign_proto::ProtoDuration;
use countersign_proto::v1::token_service_client::TokenServiceClient;
use countersign_proto::v1::{
    AddClusterResponse, AddTokenRequest, ListTokensRequest, RevokeTokenRequest, RotateTokenRequest, Token,
};
use countersign_support::files::PrivateFile;
use countersign_support::process::parse_time;

use super::message::MessageArgs;
use super::output::{self, OutputArgs, Tabular};
use super::{Answer, Refusal, Remote};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    #[command(flatten)]
    Remote(RemoteCommand),
    /// Make a new token named admin and end the old one, with no token. Run it where the service runs
    Reset(super::token_reset::Args),
}

/// The commands that call the service.
#[derive(clap::Subcommand)]
pub(super) enum RemoteCommand {
    /// Make a token, and write a file for --config with it
    Add {
        name: String,
        /// A viewer only reads, a planner also makes dry runs, and enrol only adds clusters
        #[arg(long, value_parser = ["admin", "planner", "viewer", "enrol"])]
        role: String,
        /// Let a viewer see only this team; may be repeated
        #[arg(long = "team", value_name = "NAME")]
        teams: Vec<String>,
        #[command(flatten)]
        new: NewToken,
    },
    /// Replace a token. The old one works on for a while
    Rotate {
        name: String,
        #[command(flatten)]
        rotation: Rotation,
    },
    /// Withdraw a token at once; a cluster's is named cluster/NAME
    Revoke {
        name: String,
        #[command(flatten)]
        message: MessageArgs,
    },
    /// List the tokens that work
    List(OutputArgs),
}

#[derive(clap::Args)]
pub(super) struct NewToken {
    /// Where to write the file, or - for standard output
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    /// How long the token works, such as 90d [default: for ever]
    #[arg(long, value_name = "TIME", value_parser = parse_span)]
    pub expires: Option<ProtoDuration>,
    #[command(flatten)]
    pub message: MessageArgs,
}

#[derive(clap::Args)]
pub(super) struct Rotation {
    #[command(flatten)]
    pub new: NewToken,
    /// How long the old token works on
    #[arg(long, default_value = "24h", value_name = "TIME", value_parser = parse_span)]
    pub overlap: ProtoDuration,
}

/// A token can be had only once, so first it must have somewhere to go.
pub(super) struct Destination<'a> {
    path: &'a Path,
    file: Option<PrivateFile>,
    /// What is there now.
    pub existing: Option<Access>,
    cluster: Option<String>,
}

pub(super) async fn run(remote: &Remote, command: RemoteCommand) -> anyhow::Result<Answer> {
    let mut client = TokenServiceClient::new(remote.connection());
    match command {
        RemoteCommand::Add { name, role, teams, new } => {
            if !teams.is_empty() {
                remote.require_support_for("--team").await?;
            }
            let destination = Destination::prepare(&new.out, None)?;
            if destination.existing.is_some() {
                return Err(taken(&new.out));
            }
            let request = new
                .message
                .attach(remote, AddTokenRequest { name, role, teams, lifetime: new.expires })
                .await?;
            let made = remote.call(client.add_token(request)).await?;
            destination.write(made, "Use it with: countersign --config")?;
        }
        RemoteCommand::Rotate { name, rotation: Rotation { new, overlap } } => {
            let destination = Destination::prepare(&new.out, None)?;
            let replaced_token =
                destination.existing.as_ref().map(|access| access.token.clone()).unwrap_or_default();
            let request =
                RotateTokenRequest { name, overlap: Some(overlap), lifetime: new.expires, replaced_token };
            let made = remote.call(client.rotate_token(new.message.attach(remote, request).await?)).await?;
            destination.write(made, "The new token is in")?;
        }
        RemoteCommand::Revoke { name, message } => {
            let request = message.attach(remote, RevokeTokenRequest { name: name.clone() }).await?;
            remote.call(client.revoke_token(request)).await?;
            output::print(format!("Revoked {name}."))?;
        }
        RemoteCommand::List(output) => {
            output.list(&remote.call(client.list_tokens(ListTokensRequest {})).await?.tokens)?
        }
    }
    Ok(Answer::Yes)
}

impl<'a> Destination<'a> {
    /// Only a file of the same kind, for the same cluster, may be replaced.
    pub fn prepare(path: &'a Path, cluster: Option<&str>) -> anyhow::Result<Self> {
        let file = (path != Path::new("-"))
            .then(|| PrivateFile::prepare(path))
            .transpose()
            .with_context(|| format!("cannot write {}", path.display()))?;
        let is_there = file.is_some() && path.metadata().is_ok_and(|existing| existing.len() > 0);
        let existing = is_there.then(|| {
            Access::read(path)
                .ok()
                .filter(|access| access.cluster.as_deref() == cluster)
                .ok_or_else(|| taken(path))
        });
        Ok(Self { path, file, existing: existing.transpose()?, cluster: cluster.map(str::to_owned) })
    }

    /// `said` goes before the file's name.
    pub fn write(
        self,
        AddClusterResponse { address, ca, token }: AddClusterResponse,
        said: &str,
    ) -> anyhow::Result<()> {
        let content = Access { cluster: self.cluster, address, token, ca }.to_yaml();
        let Some(file) = self.file else { return output::print(content.trim_end()) };
        file.write(content.as_bytes()).with_context(|| format!("cannot write {}", self.path.display()))?;
        output::print(format!("{said} {}", self.path.display()))
    }
}

fn taken(path: &Path) -> anyhow::Error {
    Refusal(format!("{} exists; remove it, or give another --out", path.display())).into()
}

fn parse_span(text: &str) -> Result<ProtoDuration, &'static str> {
    parse_time(text).and_then(|time: Duration| time.try_into().map_err(|_| "that is too long"))
}

impl Tabular for Token {
    const HEADER: &[&str] = &["NAME", "ROLE", "EXPIRES", "TEAMS"];
    const NONE: &str = "No tokens.";

    fn rows(&self) -> Vec<Vec<String>> {
        vec![vec![self.name.clone(), self.role.clone(), output::stamp(self.expires), self.teams.join(",")]]
    }
}
