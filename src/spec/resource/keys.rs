//! Every key that a resource may have, beside `kind` and `name`.

use std::net::IpAddr;

use serde_json::{Map, Value as Json};

use super::ResourceId;
use crate::spec::keys::canonical_if_set;
use crate::spec::values::{Dns, IpRange, Pairs, ResourceKind, Sensitive, Setting, Shape, Subnet};
use crate::syntax::{Node, Problem};

/// One row of the table: a key, and the means to reach its field of [`Resource`].
pub struct ResourceKey {
    pub name: &'static str,
    /// The kinds of resource that have it.
    pub kinds: &'static [ResourceKind],
    pub shape: Shape,
    /// What the reference and the schema say of it.
    pub description: &'static str,
    pub(super) read: fn(&mut Resource, &Node, &mut Vec<Problem>),
    /// The field's canonical spelling, if it is set.
    pub(super) value: fn(&Resource) -> Option<Json>,
}

/// Makes a field of [`Resource`] and an item of [`RESOURCE_KEYS`] from each row.
macro_rules! define_keys {
    ($($(#[doc = $line:literal])+ $name:ident [$($kind:ident),+]: $type:ty;)*) => {
        /// A network, a volume or a secret. A key that is not set has its type's default.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Resource {
            pub id: ResourceId,
            /// What the engine has for it that no key says, such as a network's routes, in the
            /// engine's own words. It lets a rollback make the same one again.
            pub unkeyed: Map<String, Json>,
            $($(#[doc = $line])+ pub $name: $type,)*
        }

        impl Resource {
            /// A resource with no key set.
            pub fn new(id: ResourceId) -> Self {
                Self { id, unkeyed: Map::new(), $($name: Default::default(),)* }
            }
        }

        /// Every key, in the order of the reference.
        pub static RESOURCE_KEYS: &[ResourceKey] = &[$(ResourceKey {
            name: stringify!($name),
            kinds: &[$(ResourceKind::$kind),+],
            shape: <$type as Setting>::SHAPE,
            description: concat!($($line),+).trim_ascii_start(),
            read: |resource, node, problems| resource.$name = Setting::parse(node, problems),
            value: |resource| canonical_if_set(&resource.$name),
        }),*];
    };
}

// Each row is `key [kinds]: type`. Run `make docs` after a change.
define_keys! {
    /// Uses one that another stack or program has made. It must exist, and is never changed.
    external [Network, Volume, Secret]: bool;
    /// The driver. Default: `bridge` for a network, and `local` for a volume.
    driver [Network, Volume]: Option<String>;
    /// Its subnets. Default: a free one.
    subnet [Network]: Vec<Subnet>;
    /// The gateway of each subnet. Default: its first address.
    gateway [Network]: Vec<IpAddr>;
    /// The part of each subnet from which addresses are handed out.
    ip_range [Network]: Vec<IpRange>;
    /// Gives it no route to the outside.
    internal [Network]: bool;
    /// Gives it both IPv4 and IPv6.
    ipv6 [Network]: bool;
    /// `false` keeps containers from finding each other by name. A list gives the servers for other
    /// names, and needs Podman 4.4.
    dns [Network]: Dns;
    /// The driver's options.
    options [Network, Volume]: Pairs;
    /// Labels, beside those that mark it as managed.
    labels [Network, Volume]: Pairs;
    /// The user that owns its directory.
    uid [Volume]: Option<u32>;
    /// The group that owns its directory.
    gid [Volume]: Option<u32>;
    /// A file of the host that holds the value. A relative path starts at the definition.
    file [Secret]: Option<String>;
    /// The value itself.
    value [Secret]: Option<Sensitive>;
}
