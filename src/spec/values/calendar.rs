//! When a scheduled job runs, in the syntax of systemd's `OnCalendar=`.
//!
//! It is checked here so that a mistake is found with the others, on a machine without systemd too.

use std::ops::RangeInclusive;

use derive_more::Display;

use super::setting::Scalar;

const SHORTHANDS: [&str; 9] = [
    "minutely",
    "hourly",
    "daily",
    "weekly",
    "monthly",
    "quarterly",
    "semiannually",
    "yearly",
    "annually",
];
const WEEKDAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];

/// A calendar event: weekdays, a date, a time and a time zone, each of which may be left out.
#[derive(Clone, Debug, Display, PartialEq)]
pub struct Calendar(pub String);

impl Scalar for Calendar {
    const WHAT: &'static str = "a calendar event";
    const REMEDY: &'static str = "write it as systemd does, and not as cron: \
        daily, 03:00, *:0/15 or \"Mon..Fri *-*-* 22:30 UTC\"";

    fn read(text: &str) -> Option<Self> {
        let all: Vec<&str> = text.split_whitespace().collect();
        let mut words = all.as_slice();
        if let [rest @ .., zone] = words
            && is_time_zone(zone)
        {
            words = rest;
        }
        let is_valid = match words {
            [] => false,
            [word] if SHORTHANDS.contains(&word.to_ascii_lowercase().as_str()) => true,
            _ => are_parts(words),
        };
        is_valid.then(|| Self(all.join(" ")))
    }
}

/// Only the node knows which zones there are.
fn is_time_zone(word: &str) -> bool {
    let Some((area, place)) = word.split_once('/') else {
        return word == "UTC";
    };
    let is_part = |c: char| c.is_ascii_alphanumeric() || "_-+/".contains(c);
    !area.is_empty() && area.chars().all(|c| c.is_ascii_alphabetic()) && place.chars().all(is_part)
}

fn are_parts(mut words: &[&str]) -> bool {
    for is_part in [are_weekdays, is_date, is_time] {
        if let [word, rest @ ..] = words
            && is_part(word)
        {
            words = rest;
        }
    }
    words.is_empty()
}

fn are_weekdays(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    let list = word.strip_suffix(',').unwrap_or(&word);
    list.split(',').all(|item| {
        let range = item.split_once("..").or_else(|| item.split_once('-'));
        let (first, last) = range.unwrap_or((item, item));
        weekday(first).is_some() && weekday(first) <= weekday(last)
    })
}

fn weekday(name: &str) -> Option<usize> {
    let mut days = WEEKDAYS.iter();
    days.position(|day| *day == name || day[..3] == *name)
}

fn is_date(word: &str) -> bool {
    // After `~`, days count back from the end of the month.
    let (start, is_day) = match (word.rsplit_once('~'), word.rsplit_once('-')) {
        (Some((start, days)), _) => (start, is_field(days, 1..=28, true)),
        (None, Some((start, days))) => (start, is_field(days, 1..=31, false)),
        (None, None) => return false,
    };
    let (years, months) = start.split_once('-').unwrap_or(("*", start));
    is_day && is_field(months, 1..=12, false) && is_field(years, 1970..=2199, false)
}

fn is_time(word: &str) -> bool {
    let Some((hours, rest)) = word.split_once(':') else {
        return false;
    };
    let (minutes, seconds) = rest.split_once(':').unwrap_or((rest, "0"));
    is_field(hours, 0..=23, false)
        && is_field(minutes, 0..=59, false)
        && is_field(seconds, 0..=59, false)
}

/// `*`, or a list of `N` and `N..M`, each with an optional `/STEP`.
fn is_field(text: &str, allowed: RangeInclusive<u32>, counts_back: bool) -> bool {
    let mut items = text.split(',');
    text == "*" || items.all(|item| check_item(item, &allowed, counts_back).is_some())
}

fn check_item(item: &str, allowed: &RangeInclusive<u32>, counts_back: bool) -> Option<()> {
    let (values, step) = match item.split_once('/') {
        Some((values, step)) => (values, number(step).filter(|step| *step > 0)?),
        None => (item, 0),
    };
    let (first, other) = match values.split_once("..") {
        Some((first, last)) => (number(first)?, number(last)?),
        // A step must lead to a second value.
        None if counts_back => (number(values)?.checked_sub(step)?, number(values)?),
        None => (number(values)?, number(values)?.checked_add(step)?),
    };
    (first <= other && allowed.contains(&first) && allowed.contains(&other)).then_some(())
}

fn number(text: &str) -> Option<u32> {
    if !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    text.parse().ok()
}
