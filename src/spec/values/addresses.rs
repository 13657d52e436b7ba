//! A network's ranges of addresses, and its name servers.

use std::fmt::{self, Display, Formatter};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde_json::Value as Json;

use super::setting::{Scalar, Setting, Shape};
use crate::syntax::{Node, Problem};

/// The addresses that share a prefix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Subnet {
    first: IpAddr,
    prefix: u32,
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// The address with this number, in the same family as `like`.
fn address(like: IpAddr, number: u128) -> IpAddr {
    match like {
        IpAddr::V4(_) => Ipv4Addr::from_bits(number as u32).into(),
        IpAddr::V6(_) => Ipv6Addr::from_bits(number).into(),
    }
}

fn width(address: IpAddr) -> u32 {
    if address.is_ipv4() { 32 } else { 128 }
}

impl Subnet {
    /// The bits in which its addresses differ.
    fn host_mask(&self) -> u128 {
        (1 << (width(self.first) - self.prefix)) - 1
    }

    fn last(&self) -> IpAddr {
        address(self.first, number(self.first) | self.host_mask())
    }

    /// Whether its addresses are IPv6.
    pub fn is_ipv6(&self) -> bool {
        self.first.is_ipv6()
    }

    /// Whether this address lies in it.
    pub fn contains(&self, address: IpAddr) -> bool {
        (self.first..=self.last()).contains(&address)
    }

    /// Whether some address lies in both.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains(other.first) || other.contains(self.first)
    }
}

impl Display for Subnet {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.first, self.prefix)
    }
}

impl Scalar for Subnet {
    const WHAT: &'static str = "a subnet";
    const REMEDY: &'static str = "write it as 10.89.5.0/24 or fd00:5::/64";

    fn read(text: &str) -> Option<Self> {
        let (first, prefix) = text.split_once('/')?;
        let mut subnet = Self {
            first: first.parse().ok()?,
            prefix: prefix.parse().ok()?,
        };
        if !(1..width(subnet.first)).contains(&subnet.prefix) {
            return None;
        }
        subnet.first = address(subnet.first, number(subnet.first) & !subnet.host_mask());
        Some(subnet)
    }
}

/// The part of a subnet from which containers get their addresses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IpRange {
    pub first: IpAddr,
    pub last: IpAddr,
}

impl Display for IpRange {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

impl Scalar for IpRange {
    const WHAT: &'static str = "a range of addresses";
    const REMEDY: &'static str = "write it as 10.89.5.128/25 or 10.89.5.100-10.89.5.200";

    fn read(text: &str) -> Option<Self> {
        let Some((first, last)) = text.split_once('-') else {
            let subnet = Subnet::read(text)?;
            return Some(Self {
                first: address(subnet.first, number(subnet.first) + 1),
                last: subnet.last(),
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
