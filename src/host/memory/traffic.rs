//! The connections of the node in memory. A container that runs listens on one port, and has no client.

use super::node::Node;
use async_trait::async_trait;

use super::process::Process;
use super::world::{Action, ImageSpec, World};
use crate::host::Result;
use crate::host::container::Container;
use crate::host::engine::Details;
use crate::host::traffic::{Sockets, Traffic, TrafficWriter};
use crate::spec::start_first::{HOLDER_IMAGE, stand_in_name};

impl World {
    /// The container that would get a new connection to a start-first service.
    fn answering(&self, service: &str) -> Option<&Container> {
        let running = || {
            let all = self.containers.values().map(|it| it.container());
            all.filter(|it| it.is_running())
        };
        let stand_in = stand_in_name(service);
        let holder = running()
            .find(|it| it.labels.helps.as_deref() == Some(service) && it.name != stand_in)?;
        let is_steered = self.links.get(&holder.name) == Some(&true);
        running()
            .find(|it| is_steered && it.name == stand_in)
            .or_else(|| running().find(|it| it.labels.holder.as_ref() == Some(&holder.name)))
    }
}

impl Node {
    /// The name of that container.
    pub fn answering(&self, service: &str) -> Option<String> {
        Some(self.world().answering(service)?.name.clone())
    }

    /// Whether any holder is linked to a stand-in.
    pub fn has_links(&self) -> bool {
        !self.world().links.is_empty()
    }
}

impl Process {
    async fn set_link(&self, holder: &Details, link: Option<bool>) -> Result<()> {
        let name = &holder.container.name;
        self.change(Action::Steer, name, |world| {
            world.links.remove(name);
            world.links.extend(link.map(|it| (name.clone(), it)));
            Ok(())
        })
        .await
    }
}

#[async_trait(?Send)]
impl Traffic for Process {
    fn missing_program(&self) -> Option<&'static str> {
        None
    }

    fn sockets(&self, details: &Details) -> Result<Sockets> {
        Ok(Sockets {
            ports: details
                .container
                .is_running()
                .then_some(80)
                .into_iter()
                .collect(),
            ..Sockets::default()
        })
    }

    async fn resolv_conf(&self, _: &Container) -> Result<String> {
        Ok(String::new())
    }

    fn writer(&self) -> &dyn TrafficWriter {
        self
    }
}

#[async_trait(?Send)]
impl TrafficWriter for Process {
    async fn make_holder_image(&self) -> Result<()> {
        self.change(Action::NameImage, HOLDER_IMAGE, |world| {
            world.tag(HOLDER_IMAGE, ImageSpec::new("holder"));
            Ok(())
        })
        .await
    }

    async fn link(&self, holder: &Details, _: &Container, _: &[&str]) -> Result<()> {
        self.set_link(holder, Some(false)).await
    }

    async fn steer(&self, holder: &Details, is_to_stand_in: bool) -> Result<()> {
        self.set_link(holder, Some(is_to_stand_in)).await
    }

    async fn unlink(&self, holder: &Details) -> Result<()> {
        self.set_link(holder, None).await
    }
}
