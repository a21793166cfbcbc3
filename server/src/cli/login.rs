//! `countersign login`, `logout` and `whoami`.

use std::time::Duration;

use countersign_client::ClientCertificate;
use countersign_proto::v1::get_id_token_request::Grant;
use countersign_proto::v1::{
    BeginLoginRequest, BeginLoginResponse, EndLoginRequest, GetIdTokenRequest, Principal, WhoAmIRequest,
};
use countersign_workload::text::one_line;
use tokio::time::{Instant, sleep};

use super::credentials::{LoginFile, SavedLogin, TOKEN_VARIABLE, client, variable};
use super::output::{self, Format, OutputArgs, Tabular};
use super::{Answer, Refusal, Remote};

/// The device flow adds this to the pause each time that the provider asks us to slow down.
const SLOWING: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(super) struct Args {
    /// The IdentityProvider [default: the only one that people can sign in with]
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
}

pub(super) async fn login(
    remote: Remote,
    certificate: &ClientCertificate,
    args: Args,
) -> anyhow::Result<Answer> {
    let file = LoginFile::of(&remote)?;
    let request = BeginLoginRequest { provider: args.provider.unwrap_or_default() };
    let begun = remote.call(client(&remote).begin_login(request)).await?;
    output::note(one_line(&format!("Open {} and confirm the code {}", begun.url, begun.user_code)));
    let login = await_answer(&remote, begun).await?;
    file.write(&login)?;

    let remote = remote.with_token(login.id_token, certificate).await?;
    let Principal { name, role, teams, .. } = remote.call(client(&remote).who_am_i(WhoAmIRequest {})).await?;
    let of_teams = if teams.is_empty() { String::new() } else { format!(" of {}", teams.join(", ")) };
    output::print(one_line(&format!("Signed in as {name}, {role}{of_teams}.")))?;
    if variable(TOKEN_VARIABLE).is_some() {
        output::note(format!("warning: commands go on using {TOKEN_VARIABLE} until you unset it"));
    }
    Ok(Answer::Yes)
}

pub(super) async fn logout(remote: &Remote) -> anyhow::Result<Answer> {
    let file = LoginFile::of(remote)?;
    let login = file.read().ok().flatten();
    if !file.remove()? {
        output::note("You were not signed in.");
        return Ok(Answer::Yes);
    }
    if let Some(SavedLogin { provider, refresh_token, .. }) =
        login.filter(|login| !login.refresh_token.is_empty())
        && let Err(error) =
            remote.call(client(remote).end_login(EndLoginRequest { provider, refresh_token })).await
    {
        output::note(format!("warning: the provider has not withdrawn the refresh token: {error}"));
    }
    output::print("Signed out.")?;
    Ok(Answer::Yes)
}

pub(super) async fn whoami(remote: &Remote, output: &OutputArgs) -> anyhow::Result<Answer> {
    let principal = remote.call(client(remote).who_am_i(WhoAmIRequest {})).await?;
    match output.format {
        Format::Table | Format::Csv => output.list(&[principal])?,
        Format::Json | Format::Yaml => output.data(&principal)?,
    }
    Ok(Answer::Yes)
}

async fn await_answer(remote: &Remote, begun: BeginLoginResponse) -> anyhow::Result<SavedLogin> {
    let give_up = Instant::now() + Duration::from_secs(begun.lifetime_seconds.into());
    let mut pause = Duration::from_secs(begun.poll_seconds.max(1).into());
    let request = GetIdTokenRequest {
        provider: begun.provider.clone(),
        grant: Some(Grant::DeviceCode(begun.device_code)),
    };
    while Instant::now() < give_up {
        sleep(pause).await;
        let answer = remote.call(client(remote).get_id_token(request.clone())).await?;
        if !answer.id_token.is_empty() {
            return Ok(SavedLogin::new(begun.provider, answer));
        }
        if answer.slow_down {
            pause += SLOWING;
        }
    }
    Err(Refusal("the code was not confirmed in time; run `countersign login` again".to_owned()).into())
}

impl Tabular for Principal {
    const HEADER: &[&str] = &["NAME", "ROLE", "TEAMS", "EXPIRES"];
    const NONE: &str = "Nobody.";

    fn rows(&self) -> Vec<Vec<String>> {
        vec![vec![self.name.clone(), self.role.clone(), self.teams.join(","), output::stamp(self.expires)]]
    }
}
