//! Which services each service starts after at boot.
//!
//! Jobs do not run at boot, so a service that waits for one inherits the services that the job
//! waits for. Each job's services are worked out once, however many entries wait for it.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::spec::definition::{Definition, HealthWait, Kind};
use crate::spec::gate::Gate;
use crate::spec::graph::sort;
use crate::spec::values::{Converge, When};

/// A set of services by number, one bit each, so that a union costs next to nothing.
#[derive(Clone, Default)]
struct ServiceSet(Vec<u64>);

impl ServiceSet {
    fn insert(&mut self, service: usize) {
        self.grow_to(service / 64 + 1);
        self.0[service / 64] |= 1 << (service % 64);
    }

    fn add_all(&mut self, other: &Self) {
        self.grow_to(other.0.len());
        for (own, others) in self.0.iter_mut().zip(&other.0) {
            *own |= others;
        }
    }

    fn grow_to(&mut self, words: usize) {
        self.0.resize(self.0.len().max(words), 0);
    }

    fn to_vec(&self) -> Vec<usize> {
        let mut services = Vec::new();
        for (index, &word) in self.0.iter().enumerate() {
            if word != 0 {
                let bits = (0..64).filter(|bit| word >> bit & 1 == 1);
                services.extend(bits.map(|bit| index * 64 + bit));
            }
        }
        services
    }
}

/// Says whether an entry's edge to a parent of this kind counts.
type EdgeTest = fn(&Definition, When, Kind) -> bool;

/// For each service, the services that its `after` leads to, directly or through jobs.
pub fn boot_after(known: &BTreeMap<&str, &Definition>) -> BTreeMap<String, Vec<String>> {
    reachable(known, |_, _, _| true)
}

/// For each service, those of `boot_after` that it cannot start without finding healthy.
pub fn boot_healthy(known: &BTreeMap<&str, &Definition>) -> BTreeMap<String, Vec<HealthWait>> {
    let mut waits = BTreeMap::new();
    for (name, parents) in reachable(known, needs_health) {
        let parents = parents.iter().map(|parent| known[parent.as_str()]);
        waits.insert(name, parents.filter_map(health_wait).collect());
    }
    waits
}

fn needs_health(child: &Definition, when: When, parent: Kind) -> bool {
    if child.settings.converge == Some(Converge::Any) && child.settings.after.0.len() > 1 {
        return false;
    }
    when == When::Healthy || (when == When::Success && parent != Kind::Service)
}

/// Nothing probes a service at boot unless it has a timer, so without one there is no waiting.
fn health_wait(parent: &Definition) -> Option<HealthWait> {
    let interval = parent.settings.healthcheck_interval;
    if interval.is_some_and(|interval| interval.0.is_zero()) {
        return None;
    }
    let limit = Gate::new(parent, Duration::ZERO, true).timeout.duration();
    Some(HealthWait {
        name: parent.name.clone(),
        seconds: limit.map_or(0, |limit| limit.as_secs_f64().ceil() as u64),
    })
}

/// For each service, the services that its counting edges lead to, directly or through jobs. Here
/// every entry that is no service counts as a job.
fn reachable(
    known: &BTreeMap<&str, &Definition>,
    counts: EdgeTest,
) -> BTreeMap<String, Vec<String>> {
    let parents_among = |child, list: &[&Definition]| counting_parents(child, list, counts);
    let (services, jobs): (Vec<&Definition>, Vec<&Definition>) = known
        .values()
        .partition(|definition| definition.kind() == Kind::Service);
    let job_parents: Vec<Vec<usize>> = jobs.iter().map(|job| parents_among(job, &jobs)).collect();

    // Jobs that `--pattern` left out may form a cycle, and those share one set.
    let component = sort::components(&job_parents);
    let mut parents_first: Vec<usize> = (0..jobs.len()).collect();
    parents_first.sort_by_key(|job| component[*job]);
    let mut inherited = vec![ServiceSet::default(); jobs.len()];
    for job in parents_first {
        let mut set = std::mem::take(&mut inherited[component[job]]);
        for service in parents_among(jobs[job], &services) {
            set.insert(service);
        }
        for &parent in &job_parents[job] {
            set.add_all(&inherited[component[parent]]);
        }
        inherited[component[job]] = set;
    }

    let mut found = BTreeMap::new();
    for service in &services {
        let mut through_jobs = ServiceSet::default();
        for job in parents_among(service, &jobs) {
            through_jobs.add_all(&inherited[component[job]]);
        }
        let mut parents = parents_among(service, &services);
        parents.extend(through_jobs.to_vec());
        parents.sort_unstable();
        parents.dedup();
        let names = parents.iter().map(|parent| services[*parent].name.clone());
        found.insert(service.name.clone(), names.collect());
    }
    found
}

/// The places of a definition's parents in a list that is sorted by name.
fn counting_parents(child: &Definition, list: &[&Definition], counts: EdgeTest) -> Vec<usize> {
    let mut places = Vec::new();
    for edge in &child.settings.after.0 {
        if let Ok(place) = list.binary_search_by_key(&&edge.name, |parent| &parent.name)
            && counts(child, edge.when, list[place].kind())
        {
            places.push(place);
        }
    }
    places
}
