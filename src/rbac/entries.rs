//! How much of its namespace's allowance a role or binding takes, found without building it.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::role::MAX_PAIRS;

/// Long text counts too, in the rules and subjects only.
const BYTES_PER_ENTRY: usize = 256;
/// Verbs, groups and resources, and the pairs of the last two, are small beside a rule.
const WORDS_PER_ENTRY: usize = 8;

/// Its items take no memory.
type Counted = Option<Vec<IgnoredAny>>;

#[derive(Deserialize)]
struct Object<'a> {
    #[serde(borrow)]
    rules: Option<Vec<&'a RawValue>>,
    #[serde(borrow)]
    subjects: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    verbs: Counted,
    api_groups: Counted,
    resources: Counted,
    resource_names: Counted,
}

impl Rule {
    fn entries(self) -> usize {
        let [verbs, groups, resources, names] = [self.verbs, self.api_groups, self.resources, self.resource_names]
            .map(|all| all.map_or(0, |all| all.len()));
        names + (verbs + groups + resources + (groups * resources).min(MAX_PAIRS)) / WORDS_PER_ENTRY
    }
}

/// The object is an entry, and so is each of its rules, names and subjects. One that cannot be read is only itself.
pub fn entries_of(json: &[u8]) -> usize {
    let Ok(Object { rules, subjects }) = serde_json::from_slice(json) else { return 1 };
    let with_text = |item: &&RawValue| 1 + item.get().len() / BYTES_PER_ENTRY;
    let within_rules = rules.iter().flatten().flat_map(|rule| serde_json::from_str(rule.get())).map(Rule::entries);
    1 + rules.iter().chain(&subjects).flatten().map(with_text).chain(within_rules).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_way_to_be_large_counts() {
        let many = |count: usize| vec!["x"; count];
        let subject = json!({"kind": "User", "name": "u"});
        let cases = [
            (json!({"metadata": {"annotations": {"long": "x".repeat(5000)}}, "rules": null}), 1),
            (json!({"rules": [{"verbs": ["get", "list"], "apiGroups": [""], "resources": ["pods"]}]}), 2),
            (json!({"rules": vec![json!({}); 30]}), 31),
            (json!({"rules": [{"resourceNames": many(30)}]}), 32),
            (json!({"rules": [{"resourceNames": ["x".repeat(2560)]}]}), 13),
            (json!({"rules": [{"verbs": many(40)}]}), 7),
            (json!({"rules": [{"apiGroups": many(16), "resources": many(16)}]}), 38),
            (json!({"subjects": vec![subject; 30]}), 31),
            (json!({"rules": 7}), 1),
        ];
        for (object, entries) in cases {
            assert_eq!(entries_of(object.to_string().as_bytes()), entries, "{object}");
        }
    }
}
