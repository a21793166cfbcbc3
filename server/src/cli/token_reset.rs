//! `countersign token reset`: the way back in when the admin's token is lost. It writes to the database
//! itself, so the right to run it is that of having the database's password.

use std::path::{Path, PathBuf};

use anyhow::Context as _;
use countersign_client::Access;
use countersign_proto::v1::AddClusterResponse;
use countersign_store::{Author, Store};

use super::message::MessageArgs;
use super::token::Destination;
use super::{Answer, Remote, output};
use crate::serve::ServeArgs;
use crate::token;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where to write the new config, or - for standard output
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The service's database; also read from DATABASE_URL
    #[arg(long, env = "COUNTERSIGN_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
    #[command(flatten)]
    message: MessageArgs,
}

/// `config` gives the service's address and CA. Its token need not work.
pub(super) async fn run(config: Option<&Path>, args: Args) -> anyhow::Result<Answer> {
    let database = ServeArgs::database_at(args.database_url)?.context(
        "give --database-url; with a private Postgres, remove admin.yaml and restart `countersign serve` instead",
    )?;
    let Access { address, ca, .. } = Access::read(&Remote::config_file(config)?)?;
    let destination = Destination::prepare(&args.out, None)?;
    let store = Store::open(database).await.context("cannot open the database")?;

    let secret = token::generate();
    let author = Author { name: "(database)".to_owned(), message: args.message.message.unwrap_or_default() };
    store.replace_admin(token::hash(&secret), &author).await.context("cannot store the new token")?;
    destination.write(AddClusterResponse { address, ca, token: secret }, "The new token is in")?;
    output::note("Every earlier token named admin has ended. See the others with `countersign token list`.");
    Ok(Answer::Yes)
}
