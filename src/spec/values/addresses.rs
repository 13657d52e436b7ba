//! A network's ranges of addresses, and its name servers.

use std::net::IpAddr;

use derive_more::Display;
use ipnet::{IpAdd, IpNet};
use serde_json::Value as Json;

use super::setting::{Scalar, Setting, Shape};
use crate::syntax::{Node, Problem};

/// The addresses that share a prefix.
#[derive(Clone, Copy, Debug, Display, PartialEq)]
pub struct Subnet(IpNet);

impl Subnet {
    /// Whether its addresses are IPv6.
    pub fn is_ipv6(&self) -> bool {
        self.0.addr().is_ipv6()
    }

    /// Its lowest and its highest address.
    pub fn ends(&self) -> (IpAddr, IpAddr) {
        (self.0.network(), self.0.broadcast())
    }

    /// Whether this address lies in it.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address)
    }

    /// Whether some address lies in both.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.contains(&other.0) || other.0.contains(&self.0)
    }
}

impl Scalar for Subnet {
    const WHAT: &'static str = "a subnet";
    const REMEDY: &'static str = "write it as 10.89.5.0/24 or fd00:5::/64";

    fn read(text: &str) -> Option<Self> {
        let net: IpNet = text.parse().ok()?;
        (1..net.max_prefix_len())
            .contains(&net.prefix_len())
            .then(|| Self(net.trunc()))
    }
}

/// The part of a subnet from which containers get their addresses.
#[derive(Clone, Copy, Debug, Display, PartialEq)]
#[display("{first}-{last}")]
pub struct IpRange {
    pub first: IpAddr,
    pub last: IpAddr,
}

impl Scalar for IpRange {
    const WHAT: &'static str = "a range of addresses";
    const REMEDY: &'static str = "write it as 10.89.5.128/25 or 10.89.5.100-10.89.5.200";

    fn read(text: &str) -> Option<Self> {
        let Some((first, last)) = text.split_once('-') else {
            let Subnet(net) = Subnet::read(text)?;
            let first = match net.network() {
                IpAddr::V4(address) => address.saturating_add(1).into(),
                IpAddr::V6(address) => address.saturating_add(1).into(),
            };
            return Some(Self {
                first,
                last: net.broadcast(),
            });
        };
        let first: IpAddr = first.parse().ok()?;
        let last: IpAddr = last.parse().ok()?;
        (first <= last && first.is_ipv4() == last.is_ipv4()).then_some(Self { first, last })
    }
}

/// Whether a network's containers find each other by name, and whom they ask of other names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dns {
    pub is_off: bool,
    /// With none, the node's own are asked.
    pub servers: Vec<IpAddr>,
}

impl Setting for Dns {
    const SHAPE: Shape = Shape::SwitchOrList;

    fn parse(node: &Node, problems: &mut Vec<Problem>) -> Self {
        match node.scalar().and_then(bool::read) {
            Some(is_on) => Self {
                is_off: !is_on,
                servers: Vec::new(),
            },
            None => Self {
                is_off: false,
                servers: Setting::parse(node, problems),
            },
        }
    }

    fn canonical(&self) -> Json {
        if self.is_off {
            return "false".into();
        }
        self.servers.canonical()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subnet(text: &str) -> Subnet {
        Subnet::read(text).unwrap()
    }

    #[test]
    fn a_subnet_is_spelled_by_its_first_address() {
        assert_eq!(subnet("10.1.2.3/24").to_string(), "10.1.2.0/24");
        assert_eq!(subnet("FD00:0::9/64").to_string(), "fd00::/64");
        for bad in ["10.1.2.0", "10.1.2.0/0", "10.1.2.0/32", "::/128", "10.1/16"] {
            assert_eq!(Subnet::read(bad), None, "{bad}");
        }
    }

    #[test]
    fn subnets_overlap_only_within_a_family() {
        assert!(subnet("10.1.0.0/16").overlaps(&subnet("10.1.255.0/24")));
        assert!(subnet("10.1.255.0/24").overlaps(&subnet("10.1.0.0/16")));
        assert!(!subnet("10.1.0.0/24").overlaps(&subnet("10.1.1.0/24")));
        assert!(!subnet("::/1").overlaps(&subnet("10.1.0.0/16")));
    }

    #[test]
    fn a_range_in_prefix_form_leaves_out_its_first_address() {
        let range = IpRange::read("10.1.0.128/25").unwrap();
        assert_eq!(range.to_string(), "10.1.0.129-10.1.0.255");
        assert_eq!(IpRange::read("10.1.0.9-10.1.0.1"), None);
        assert_eq!(IpRange::read("10.1.0.9-fd00::1"), None);
    }
}
