//! An image's name is untrusted input, and so is where its registry sends us. This keeps both from
//! reaching what is meant only for this machine, such as a cloud's metadata service.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use countersign_decision::Reason;
use countersign_policy::{Fault, Registries};
use countersign_workload::Registry;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

const ADVICE: &str =
    "is a loopback, link-local or unspecified address; name it in a Registry document if that is meant";
const PROXY_VARIABLES: [&str; 6] =
    ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];
/// The metadata services of Alibaba Cloud and of AWS over IPv6, which are not link-local.
const METADATA: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
];

/// Where the client may connect.
#[derive(Default)]
pub struct Boundary {
    /// Spoken to in plain HTTP.
    pub insecure: HashSet<Registry>,
    /// If there are any, no other registry is asked.
    pub only: HashSet<Registry>,
    /// False where the image's name comes from the user who runs the program.
    pub is_guarded: bool,
}

/// Leaves out the addresses that are not to be reached, so what is checked is what is connected to.
pub(super) struct GuardedResolver;

impl Boundary {
    pub(super) fn check_registry(&self, registry: &Registry) -> Result<(), Fault> {
        if self.only.is_empty() || self.only.contains(registry) {
            return Ok(());
        }
        Err(Fault::new(
            Reason::RegistryError,
            format!("{registry} is not among the service's --only-registry"),
        ))
    }

    /// By origin, since a URL leaves out port 80 and a registry's name may not.
    pub(super) fn is_insecure(&self, url: &Url) -> bool {
        let is_it = |registry| {
            Url::parse(&format!("http://{registry}")).is_ok_and(|named| named.origin() == url.origin())
        };
        self.insecure.iter().any(is_it)
    }

    /// Whether the host's name must be resolved under guard. Fails for an address that is written out.
    pub(super) fn must_guard(&self, url: &Url, registries: &Registries) -> Result<bool, Fault> {
        let host = super::transport::host(url);
        let is_named = |registry: Registry| {
            let is_mirror = || {
                registries
                    .values()
                    .flat_map(|settings| &settings.mirrors)
                    .any(|mirror| mirror.registry == registry)
            };
            self.insecure.contains(&registry)
                || self.only.contains(&registry)
                || registries.contains_key(&registry)
                || is_mirror()
        };
        if !self.is_guarded || self.is_insecure(url) || registry_at(url).is_some_and(is_named) {
            return Ok(false);
        }
        match url.host() {
            Some(Host::Ipv4(address)) if is_off_limits(address.into()) => {
                Err(Fault::new(Reason::RegistryError, format!("{host} {ADVICE}")))
            }
            Some(Host::Ipv6(address)) if is_off_limits(address.into()) => {
                Err(Fault::new(Reason::RegistryError, format!("{host} {ADVICE}")))
            }
            // The resolver lets that name through, whatever the port.
            Some(Host::Domain(name)) if is_proxy(name) => Err(Fault::new(
                Reason::RegistryError,
                format!("{host} is the proxy's host; name it in a Registry document if that is meant"),
            )),
            _ => Ok(true),
        }
    }
}

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let is_proxy = is_proxy(name.as_str());
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<_> = found.filter(|address| is_proxy || !is_off_limits(address.ip())).collect();
            if allowed.is_empty() {
                Err(format!("it {ADVICE}").into())
            } else {
                Ok(Box::new(allowed.into_iter()) as Addrs)
            }
        })
    }
}

/// Returns a URL's host and port, as a Registry document would name them.
pub fn registry_at(url: &Url) -> Option<Registry> {
    format!("{}:{}", url.host_str()?, url.port_or_known_default()?).parse().ok()
}

fn is_proxy(host: &str) -> bool {
    let mut proxies = PROXY_VARIABLES.iter().filter_map(|variable| proxy_url(&std::env::var(variable).ok()?));
    proxies.any(|url| url.host_str() == Some(host))
}

/// As reqwest reads it.
fn proxy_url(text: &str) -> Option<Url> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    format!("{scheme}{text}").parse().ok()
}

/// Private ranges are allowed, since that is where a company's registries are.
fn is_off_limits(address: IpAddr) -> bool {
    METADATA.contains(&address)
        || match address {
            IpAddr::V4(v4) => {
                v4.is_loopback()
                    || v4.is_link_local()
                    || v4.is_broadcast()
                    || v4.is_multicast()
                    || matches!(v4.octets(), [0, ..])
            }
            IpAddr::V6(v6) => {
                let [.., a, b, c, d] = v6.octets();
                // Mapped, compatible and NAT64 addresses carry an IPv4 one. So do `::` and `::1`.
                let carries_v4 =
                    matches!(v6.segments(), [0, 0, 0, 0, 0, 0 | 0xffff, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..]);
                v6.is_unicast_link_local()
                    || v6.is_multicast()
                    || (carries_v4 && is_off_limits([a, b, c, d].into()))
            }
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn port_80_is_named_with_or_without_its_number() {
        for named in ["localhost:80", "localhost"] {
            let boundary =
                Boundary { insecure: HashSet::from([named.parse().unwrap()]), ..Boundary::default() };
            let is_insecure = |url: &str| boundary.is_insecure(&url.parse().unwrap());
            assert!(
                is_insecure("http://localhost/token") && !is_insecure("http://localhost:81/token"),
                "{named}"
            );
        }
    }

    #[test]
    fn a_proxy_needs_no_scheme() {
        for text in ["localhost:3128", "http://localhost:3128"] {
            assert_eq!(proxy_url(text).unwrap().host_str(), Some("localhost"));
        }
    }

    #[test]
    fn addresses_are_classed_however_they_are_written() {
        let boundary = Boundary {
            is_guarded: true,
            insecure: HashSet::from(["127.0.0.1:5000".parse().unwrap()]),
            ..Boundary::default()
        };
        let is_refused = |host: &str| {
            boundary.must_guard(&format!("https://{host}/").parse().unwrap(), &Registries::new()).is_err()
        };
        for host in [
            "127.0.0.1",
            "127.0.0.1:5001",
            "127.8.8.8",
            "0x7f.1",
            "2130706433",
            "0.0.0.0",
            "0.1.2.3",
            "169.254.169.254",
            "100.100.100.200",
            "[::]",
            "[::1]",
            "[::ffff:127.0.0.1]",
            "[::ffff:a9fe:a9fe]",
            "[64:ff9b::a9fe:a9fe]",
            "[fe80::1]",
            "[fd00:ec2::254]",
        ] {
            assert!(is_refused(host), "{host}");
        }
        for host in [
            "127.0.0.1:5000",
            "10.0.0.1",
            "192.168.1.1",
            "203.0.113.7",
            "[2001:db8::1]",
            "[fd00::1]",
            "[::ffff:10.0.0.1]",
        ] {
            assert!(!is_refused(host), "{host}");
        }
    }
}
