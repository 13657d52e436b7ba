//! Builds a Compose service's image.

use super::Podman;
use super::program::new_log;
use crate::host::engine::{Engine, PullOptions};
use crate::host::{Error, Result};
use crate::spec::command_line;
use crate::spec::compose::{Build, is_short_name, on_docker_hub};
use crate::spec::names::is_local_image;
use crate::spec::secrets::Secrets;

impl Podman {
    /// Builds an image under this name, after those that it starts from.
    pub(super) async fn build(
        &self,
        image: &str,
        build: &Build,
        options: &PullOptions,
    ) -> Result<()> {
        // Two builds may need the same image first.
        let _turn = self.building.lock().await;
        if options.is_refresh && self.image(image).await?.is_some() {
            return self.build_again(image, build, options).await;
        }
        let earlier = build
            .prerequisites
            .iter()
            .map(|(image, build)| (image.as_str(), build));
        for (name, build) in earlier.chain([(image, build)]) {
            if self.image(name).await?.is_none() {
                self.build_one(name, build, options).await?;
            }
        }
        Ok(())
    }

    /// Builds from newer bases. Services run the images that come first, so their names must not move here.
    async fn build_again(&self, image: &str, build: &Build, options: &PullOptions) -> Result<()> {
        let build_names = Vec::from_iter(build.prerequisites.iter().map(|(name, _)| name));
        let passing_name = |name: &str| format!("{name}-next");
        let on_passing_names = |build: &Build| {
            let is_ours = |flag: &String| {
                build_names
                    .iter()
                    .any(|name| flag.ends_with(&format!("docker-image://{name}")))
            };
            let flags = build.flags.iter().map(|it| {
                if is_ours(it) {
                    passing_name(it)
                } else {
                    it.clone()
                }
            });
            Build {
                flags: flags.collect(),
                ..build.clone()
            }
        };
        let result = async {
            for (name, first) in &build.prerequisites {
                self.build_one(&passing_name(name), &on_passing_names(first), options)
                    .await?;
            }
            self.build_one(image, &on_passing_names(build), options)
                .await
        }
        .await;
        for name in build_names.iter().map(|it| passing_name(it)) {
            // After a failure it may not be there.
            let _ = self.run(&["untag", &name, &name]).await;
        }
        result
    }

    /// A failure ends with the last of what the build has printed.
    async fn build_one(&self, image: &str, build: &Build, options: &PullOptions) -> Result<()> {
        // Only Docker's format has a place for HEALTHCHECK and SHELL.
        let mut words = Vec::from(
            [
                "build",
                "--format=docker",
                "--force-rm",
                &format!("--tag={image}"),
            ]
            .map(str::to_owned),
        );
        let inline = new_log(&self.realm)?;
        if let Some(text) = &build.inline {
            std::fs::write(inline.path(), text)
                .map_err(|cause| Error::io("write", inline.path(), cause))?;
            words.push(format!("--file={}", inline.path().display()));
        }
        words.extend(build.file.iter().map(|it| format!("--file={it}")));
        words.extend(
            options
                .service
                .platform
                .iter()
                .map(|it| format!("--platform={it}")),
        );
        for (written, base) in &build.bases {
            let local = format!("localhost/{base}");
            let meant = if is_short_name(base) && self.image(&local).await?.is_some() {
                local
            } else {
                on_docker_hub(base)
            };
            if (options.is_refresh || build.pulls_bases) && !is_local_image(&meant) {
                let pulled = self.run_pull(&meant, options, &|_| {}).await;
                // `pull_policy` asks for a build also when there is no registry.
                pulled.or_else(|error| options.service.always_pulls.then_some(()).ok_or(error))?;
            }
            words.extend(
                (meant != *base)
                    .then(|| format!("--build-context={written}=docker-image://{meant}")),
            );
        }
        let (arguments, variables) = command_line::by_environment("--build-arg", &build.arguments);
        words.extend(
            [
                arguments,
                build.flags.clone(),
                vec!["--".to_owned(), build.context.clone()],
            ]
            .concat(),
        );

        let log = new_log(&self.realm)?;
        let words = Vec::from_iter(words.iter().map(String::as_str));
        let Err(error) = self
            .run_into(&log, &words, &variables, self.pull_timeout)
            .await
        else {
            return Ok(());
        };
        let printed = std::fs::read(log.path()).unwrap_or_default();
        let printed = String::from_utf8_lossy(&printed);
        let values = Vec::from_iter(build.arguments.values().cloned());
        let lines = Secrets::Hidden.last_lines(
            printed.split("\nError: ").next().unwrap_or_default(),
            &values,
        );
        let last = lines[lines.len().saturating_sub(4)..].join(" | ");
        Err(Error::new(format!(
            "{}, after: {last}",
            Secrets::Hidden.mask(&error.message, &values)
        )))
    }
}
