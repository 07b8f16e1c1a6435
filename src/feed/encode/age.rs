//! The Age cell of a cached Table row, which is as old as the row.

use serde_json::value::RawValue;

use crate::feed::Object;

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
const YEAR: i64 = 365 * DAY;

fn cells(object: &Object) -> Option<Vec<Box<RawValue>>> {
    serde_json::Deserializer::from_str(object.row.strip_prefix("\"cells\":")?).into_iter().next()?.ok()
}

fn set_cell(object: &mut Object, column: usize, value: Box<RawValue>) -> Option<()> {
    let mut cells = cells(object)?;
    *cells.get_mut(column)? = value;
    object.row = format!("\"cells\":{}", serde_json::to_string(&cells).ok()?).into();
    Some(())
}

pub(super) fn copy(from: &Object, to: &mut Object, column: usize) -> Option<()> {
    set_cell(to, column, cells(from)?.into_iter().nth(column)?)
}

pub(super) fn refresh(object: &mut Object, column: usize) -> Option<()> {
    let seconds = jiff::Timestamp::now().as_second() - object.created()?.as_second();
    set_cell(object, column, serde_json::value::to_raw_value(&spell(seconds.max(0))).ok()?)
}

/// As kubectl shows it: one unit, and a second one while the first is small.
fn spell(seconds: i64) -> String {
    let (unit, finer) = match seconds {
        _ if seconds < 2 * MINUTE => ((1, 's'), None),
        _ if seconds < 3 * HOUR => ((MINUTE, 'm'), (seconds < 10 * MINUTE).then_some((1, 's'))),
        _ if seconds < 2 * DAY => ((HOUR, 'h'), (seconds < 8 * HOUR).then_some((MINUTE, 'm'))),
        _ if seconds < 2 * YEAR => ((DAY, 'd'), (seconds < 8 * DAY).then_some((HOUR, 'h'))),
        _ => ((YEAR, 'y'), (seconds < 8 * YEAR).then_some((DAY, 'd'))),
    };
    let rest = finer.map(|(size, name)| (seconds % unit.0 / size, name)).filter(|(count, _)| *count > 0);
    format!("{}{}{}", seconds / unit.0, unit.1, rest.map(|(count, name)| format!("{count}{name}")).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_are_spelled_as_by_the_api_server() {
        let ages = [0, 119, 120, 599, 600, 3 * HOUR + 61, 47 * HOUR, 2 * DAY + HOUR, 9 * DAY + HOUR, 2 * YEAR + DAY];
        assert_eq!(ages.map(spell), ["0s", "119s", "2m", "9m59s", "10m", "3h1m", "47h", "2d1h", "9d", "2y1d"]);
    }
}
