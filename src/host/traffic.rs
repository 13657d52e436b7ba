//! The connections of a start-first service. `spec::start_first` describes its containers.

use std::collections::BTreeSet;
use std::net::IpAddr;

use async_trait::async_trait;

use super::Result;
use super::container::Container;
use super::engine::Details;

/// The sockets of a network namespace, without those on loopback.
#[derive(Debug, Default, PartialEq)]
pub struct Sockets {
    /// The TCP ports that are listened on.
    pub ports: BTreeSet<u16>,
    /// The local address of each connection to one of those that still has something to do.
    pub connections: Vec<IpAddr>,
    /// The paths of the Unix sockets that are listened on, as their servers have spelled them.
    pub paths: Vec<String>,
}

/// Looks at a service's network.
#[async_trait(?Send)]
pub trait Traffic {
    /// A program that steering needs, and that the node lacks.
    fn missing_program(&self) -> Option<&'static str>;

    /// What a container's network namespace has. One that does not run has nothing.
    fn sockets(&self, container: &Details) -> Result<Sockets>;

    /// The path of the resolver's file that Podman has written for a running container. Empty if there is none.
    async fn resolv_conf(&self, container: &Container) -> Result<String>;

    /// The calls that change something.
    fn writer(&self) -> &dyn TrafficWriter;
}

/// All of a stand-in's wiring is inside its holder's network namespace, and ends with that. Each call can be repeated.
#[async_trait(?Send)]
pub trait TrafficWriter {
    /// Makes the image of holders.
    async fn make_holder_image(&self) -> Result<()>;

    /// Links a stand-in that has yet to start to its holder. It reaches what the holder reaches, and gets no client.
    /// In the stand-in, `names` mean the stand-in itself.
    async fn link(&self, holder: &Details, stand_in: &Container, names: &[&str]) -> Result<()>;

    /// Says at once where new connections go. Open ones stay as they are. Those for a stand-in that has died go to
    /// the service.
    async fn steer(&self, holder: &Details, is_to_stand_in: bool) -> Result<()>;

    /// Undoes `link`, which cuts every connection that was steered.
    async fn unlink(&self, holder: &Details) -> Result<()>;
}
