//! IP addresses and ranges, as Go's `net` package reads them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use regorus::Value;

use super::Failure::{Undefined, Unsupported};
use super::{Call, Outcome, items_of, regorus};

const CONTAINS: &str = "net.cidr_contains";

fn parse_range(text: &str) -> Outcome<(IpAddr, u8)> {
    let (address, length) = text.split_once('/').ok_or(Undefined)?;
    let address: IpAddr = address.parse().or(Err(Undefined))?;
    let longest = if address.is_ipv4() { 32 } else { 128 };
    match length.parse() {
        Ok(bits) if bits <= longest && !length.starts_with('+') => Ok((address, bits)),
        _ => Err(Undefined),
    }
}

/// Go takes an IPv4 address inside an IPv6 one for IPv4, and regorus does not.
fn range_for_regorus(text: &str) -> Outcome {
    let (address, length) = parse_range(text)?;
    if address.to_canonical() == address {
        Ok(format!("{address}/{length}").into())
    } else {
        Err(Unsupported)
    }
}

pub(super) fn is_valid(call: &Call<'_>) -> Outcome {
    Ok(call.text(0).and_then(parse_range).is_ok().into())
}

pub(super) fn contains(call: &Call<'_>) -> Outcome {
    let range = range_for_regorus(call.text(0)?)?;
    let inner = match call.text(1)?.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().to_string().into(),
        Err(_) => range_for_regorus(call.text(1)?)?,
    };
    regorus(CONTAINS, &[range, inner])
}

/// Two ranges either lie apart, or one holds the other.
pub(super) fn intersects(call: &Call<'_>) -> Outcome {
    let first = range_for_regorus(call.text(0)?)?;
    let second = range_for_regorus(call.text(1)?)?;
    if regorus(CONTAINS, &[first.clone(), second.clone()])? == Value::Bool(true) {
        return Ok(true.into());
    }
    regorus(CONTAINS, &[second, first])
}

pub(super) fn expand(call: &Call<'_>) -> Outcome {
    let addresses = regorus(call.name, &[range_for_regorus(call.text(0)?)?])?;
    Ok(items_of(&addresses).into_iter().cloned().collect::<BTreeSet<Value>>().into())
}
