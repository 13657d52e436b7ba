//! The drop-in that gives a unit the volumes which its earlier containers had anonymously.

use std::collections::BTreeMap;

use super::File;
use super::syntax::Document;

const HEADER: &str =
    "# Written by container-manage, so that these volumes outlast each container of ";
const NAME_NOTE: &str = "# for ";
const NOTE: &str = "# kept ";

/// What such a drop-in says. It is the only record of this, and outlasts its unit.
#[derive(Debug, Default, PartialEq)]
pub struct KeptVolumes {
    /// The directory of the stack whose data they hold.
    pub stack: String,
    /// The name of the container that had them.
    pub container: String,
    /// Each volume's name, by its place in the container.
    pub volumes: BTreeMap<String, String>,
}

impl KeptVolumes {
    /// Reads the drop-in, if there is one.
    pub fn read(file: Option<&File>) -> Self {
        let text = file.map(|file| file.content.text()).unwrap_or_default();
        let notes = text
            .lines()
            .filter_map(|line| line.strip_prefix(NOTE)?.split_once(' '));
        Self {
            stack: text
                .lines()
                .find_map(|line| line.strip_prefix(HEADER))
                .unwrap_or_default()
                .to_owned(),
            container: text
                .lines()
                .find_map(|line| line.strip_prefix(NAME_NOTE))
                .unwrap_or_default()
                .to_owned(),
            volumes: notes
                .map(|(name, place)| (place.to_owned(), name.to_owned()))
                .collect(),
        }
    }

    /// Whether a file leaves this place to a kept volume, by mounting nothing else there.
    pub fn is_mounted_at(place: &str, document: &Document) -> bool {
        let is_place = |path: &str| path.trim_matches('"').trim_end_matches('/') == place;
        let section = section_of(document);
        let mut volumes = document
            .all(section, "Volume")
            .into_iter()
            .filter_map(|it| it.split(':').nth(1));
        let others = ["Mount", "Tmpfs", "PodmanArgs"]
            .into_iter()
            .flat_map(|key| document.all(section, key));
        !volumes.any(is_place)
            && !others
                .flat_map(|value| value.split([':', ',', '=', ' ']))
                .any(is_place)
    }

    /// Whether a file asks for an anonymous volume at this place.
    pub fn is_asked_for(place: &str, document: &Document) -> bool {
        document
            .all(section_of(document), "Volume")
            .iter()
            .any(|it| it.trim_end_matches('/') == place)
    }

    /// The drop-in for a file that says `document`. `None` if nothing is kept.
    pub fn drop_in(&self, document: &Document) -> Option<File> {
        let section = section_of(document);
        let mut text = format!(
            "{HEADER}{}\n{NAME_NOTE}{}\n[{section}]\n",
            self.stack.replace('\n', " "),
            self.container
        );
        // Podman takes one mount for each place, so a line that asks for an anonymous volume goes.
        let own = document.all(section, "Volume");
        let is_replaced = |value: &&str| self.volumes.contains_key(value.trim_end_matches('/'));
        if own.iter().any(is_replaced) {
            text += "Volume=\n";
            text.extend(
                own.into_iter()
                    .filter(|it| !is_replaced(it))
                    .map(|value| format!("Volume={value}\n")),
            );
        }
        for (place, name) in self
            .volumes
            .iter()
            .filter(|(place, _)| !place.contains(['\n', '\\']))
        {
            text += &format!("{NOTE}{name} {place}\n");
            if Self::is_mounted_at(place, document) {
                text += &format!(
                    "Volume={name}:{}\n",
                    place.replace('%', "%%").replace('$', "$$")
                );
            }
        }
        (!self.volumes.is_empty()).then(|| File::of_text(text))
    }
}

/// The section that has a file's mounts.
fn section_of(document: &Document) -> &'static str {
    if document.assignments.iter().all(|it| it.section != "Pod") {
        "Container"
    } else {
        "Pod"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kept_volume_yields_to_the_files_own_mount_and_is_not_forgotten() {
        let volumes = [("/a", "one"), ("/b", "two"), ("/c", "three")];
        let kept = KeptVolumes {
            stack: "/srv/my shop".to_owned(),
            container: "web".to_owned(),
            volumes: volumes
                .map(|(place, name)| (place.to_owned(), name.to_owned()))
                .into(),
        };
        let file = kept.drop_in(&Document::parse(
            "[Container]\nVolume=/a\nVolume=/c:/b/:z\n",
        ));
        assert_eq!(KeptVolumes::read(file.as_ref()), kept);
        let written = Document::parse(&file.unwrap().content.text());
        assert_eq!(
            written.all("Container", "Volume"),
            ["/c:/b/:z", "one:/a", "three:/c"]
        );
    }
}
