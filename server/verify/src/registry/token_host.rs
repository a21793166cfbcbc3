//! A registry names its own token service, which may be on any host. A login goes there only if the
//! operator has named that host for it.

use countersign_policy::Fault;
use countersign_workload::{Credential, Logins, Registry};
use url::Url;

use super::credentials::{DockerConfig, Login};
use super::reach::Route;

/// Public registries whose token service is on another host of the same owner.
const WELL_KNOWN: [(&str, &str); 3] = [
    ("index.docker.io", "auth.docker.io"),
    ("registry.gitlab.com", "gitlab.com"),
    ("registry.digitalocean.com", "api.digitalocean.com"),
];

/// What of `login` the token service at `realm` may be given.
pub(super) async fn login_for(
    realm: &Url,
    login: Login,
    route: &Route,
    config: &DockerConfig,
) -> Result<Login, Fault> {
    let Some(credential) = login.credential() else { return Ok(login) };
    let registry = route.repository.registry();
    let Some(host) = host_of(realm) else {
        return Ok(Login::Withheld(format!("{registry} names a token service with no valid host")));
    };
    if is_own(registry, realm, &host)
        || route.settings.token_hosts.contains(&host)
        || has_same_login(&host, credential, route, &config.read().await?)
    {
        return Ok(login);
    }
    Ok(Login::Withheld(format!(
        "{registry} wants it at {host}; if you trust that host, add it to tokenHosts in a Registry for {registry}, \
         or give it the same entry in the Docker config or Secret"
    )))
}

fn host_of(realm: &Url) -> Option<Registry> {
    format!("{}:{}", realm.host_str()?, realm.port_or_known_default()?).parse().ok()
}

fn is_own(registry: &Registry, realm: &Url, host: &Registry) -> bool {
    // By origin, since a registry's name may leave out the scheme's usual port.
    let home = Url::parse(&format!("{}://{registry}", realm.scheme()));
    home.is_ok_and(|home| home.origin() == realm.origin())
        || WELL_KNOWN.contains(&(registry.as_str(), host.as_str()))
}

/// A host that is named for some other login is not named for this one.
fn has_same_login(host: &Registry, credential: &Credential, route: &Route, config: &Logins) -> bool {
    let there = route.repository.moved_to(host, None);
    let secrets = route.signature_logins.iter().map(AsRef::as_ref).chain(&route.settings.logins);
    secrets.chain([config]).any(|logins| logins.credential(&there).as_ref() == Some(credential))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_owns_its_host_and_port_and_its_well_known_token_service() {
        for (registry, realm, expected) in [
            ("ghcr.io", "https://ghcr.io/token", true),
            ("ghcr.io", "https://GHCR.io:443/token", true),
            ("r.test", "http://r.test/token", true),
            ("docker.io", "https://auth.docker.io/token", true),
            ("registry.gitlab.com", "https://gitlab.com/jwt/auth", true),
            ("ghcr.io", "https://auth.docker.io/token", false),
            ("ghcr.io", "https://ghcr.io:8443/token", false),
            ("ghcr.io", "https://ghcr.io.evil.test/token", false),
            ("ghcr.io", "https://ghcr.io@evil.test/token", false),
            ("r.acme.test", "https://pages.acme.test/token", false),
        ] {
            let url = realm.parse().unwrap();
            assert_eq!(
                is_own(&registry.parse().unwrap(), &url, &host_of(&url).unwrap()),
                expected,
                "{realm}"
            );
        }
    }
}
