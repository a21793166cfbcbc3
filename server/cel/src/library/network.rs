//! IP addresses and CIDR ranges.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Library;
use crate::budget::Budget;
use crate::error::{Fault, Outcome, fail};
use crate::value::Value::{self, Bool, Int, Ip, Str};

pub const LIBRARY: Library = Library {
    signatures: "ip/1 isIP/1 ip.isCanonical/1 .family/0 .isUnspecified/0 .isLoopback/0 .isLinkLocalMulticast/0 \
        .isLinkLocalUnicast/0 .isGlobalUnicast/0 \
        cidr/1 isCIDR/1 .containsIP/1 .containsCIDR/1 .ip/0 .masked/0 .prefixLength/0",
    call,
};

/// A range as it was written, with any host bits.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Cidr {
    address: IpAddr,
    prefix: u8,
}

fn call<'a>(budget: &Budget, name: &str, args: &[Value<'a>]) -> Outcome<Value<'a>> {
    budget.text(args.iter().map(Value::byte_len).sum())?;
    Ok(match (name, args) {
        ("ip", [Str(text)]) => Ip(parse_ip(text)?),
        ("isIP", [Str(text)]) => Bool(parse_ip(text).is_ok()),
        ("ip.isCanonical", [Str(text)]) => Bool(parse_ip(text)?.to_string() == **text),
        ("family", [Ip(ip)]) => Int(if ip.is_ipv4() { 4 } else { 6 }),
        ("isUnspecified", [Ip(ip)]) => Bool(ip.is_unspecified()),
        ("isLoopback", [Ip(ip)]) => Bool(ip.is_loopback()),
        ("isLinkLocalMulticast", [Ip(IpAddr::V4(ip))]) => Bool(matches!(ip.octets(), [224, 0, 0, _])),
        ("isLinkLocalMulticast", [Ip(IpAddr::V6(ip))]) => Bool((ip.to_bits() >> 112) & 0xff0f == 0xff02),
        ("isLinkLocalUnicast", [Ip(ip)]) => Bool(is_link_local(*ip)),
        ("isGlobalUnicast", [Ip(ip)]) => {
            let special = ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || is_link_local(*ip);
            Bool(!special && *ip != Ipv4Addr::BROADCAST)
        }
        ("cidr", [Str(text)]) => Value::Cidr(Cidr::parse(text)?),
        ("isCIDR", [Str(text)]) => Bool(Cidr::parse(text).is_ok()),
        ("containsIP", [Value::Cidr(cidr), Ip(ip)]) => Bool(cidr.contains(*ip)),
        ("containsIP", [Value::Cidr(cidr), Str(text)]) => Bool(cidr.contains(parse_ip(text)?)),
        ("containsCIDR", [Value::Cidr(cidr), Value::Cidr(other)]) => Bool(cidr.covers(*other)),
        ("containsCIDR", [Value::Cidr(cidr), Str(text)]) => Bool(cidr.covers(Cidr::parse(text)?)),
        ("ip", [Value::Cidr(cidr)]) => Ip(cidr.address),
        ("masked", [Value::Cidr(cidr)]) => Value::Cidr(cidr.masked()),
        ("prefixLength", [Value::Cidr(cidr)]) => Int(cidr.prefix.into()),
        _ => return Err(Fault::NoOverload),
    })
}

fn parse_ip(text: &str) -> Outcome<IpAddr> {
    match text.parse() {
        Ok(IpAddr::V6(ip)) if ip.to_ipv4_mapped().is_some() => {
            fail(format!("IPv4-mapped IPv6 address {text:?} is not allowed"))
        }
        Ok(ip) => Ok(ip),
        Err(_) => fail(format!("{text:?} is not an IP address")),
    }
}

fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

impl Cidr {
    fn parse(text: &str) -> Outcome<Self> {
        let invalid = || Fault::new(format!("{text:?} is not a CIDR range"));
        let (address, digits) = text.split_once('/').ok_or_else(invalid)?;
        let address = parse_ip(address)?;
        let bits = if address.is_ipv4() { 32 } else { 128 };
        let prefix =
            digits.parse::<u8>().ok().filter(|prefix| *prefix <= bits && prefix.to_string() == digits);
        Ok(Self { address, prefix: prefix.ok_or_else(invalid)? })
    }

    fn masked(self) -> Self {
        let prefix = self.prefix.into();
        let address = match self.address {
            IpAddr::V4(ip) => (ip & !Ipv4Addr::from_bits(u32::MAX.unbounded_shr(prefix))).into(),
            IpAddr::V6(ip) => (ip & !Ipv6Addr::from_bits(u128::MAX.unbounded_shr(prefix))).into(),
        };
        Self { address, ..self }
    }

    fn contains(self, address: IpAddr) -> bool {
        Self { address, ..self }.masked() == self.masked()
    }

    fn covers(self, other: Self) -> bool {
        self.prefix <= other.prefix && self.contains(other.address)
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix)
    }
}
