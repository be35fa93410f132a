//! Advice for a name that is not known.

use crate::error::quoted;
use heddle_proto::limits::NAME_BYTES;

const MOST_LISTED: usize = 20;

/// Offers the known name that was probably meant, or else lists the known `plural`.
pub(crate) fn suggest<'a>(
    wrong: &str,
    plural: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> String {
    let known: Vec<_> = known.into_iter().collect();
    if let Some(meant) = closest(wrong, known.iter().copied()) {
        return format!("did you mean {}?", quoted(meant));
    }
    let listed: Vec<_> = known.iter().take(MOST_LISTED).map(quoted).collect();
    match known.len() {
        0 => format!("there are no {plural}"),
        1..=MOST_LISTED => format!("choose from the {plural}: {}", listed.join(", ")),
        _ => format!("choose from the {plural}: {}, ...", listed.join(", ")),
    }
}

/// The nearest name, if at most a third of it is different.
pub(crate) fn closest<'a>(wrong: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    // Comparing takes the product of the two lengths.
    let short = |name: &str| name.len() <= 2 * NAME_BYTES;
    if !short(wrong) {
        return None;
    }
    let wrong = wrong.to_lowercase();
    known
        .filter(|name| short(name))
        .map(|name| (strsim::osa_distance(&wrong, &name.to_lowercase()), name))
        .filter(|(distance, name)| *distance <= (name.chars().count() / 3).max(1))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}
