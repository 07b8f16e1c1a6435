//! Reading the Prometheus text format.

use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

/// One scrape.
#[derive(Clone, Debug)]
pub struct Metrics {
    pub text: String,
}

impl Metrics {
    /// Every series whose name starts with `prefix`.
    pub fn samples(&self, prefix: &str) -> impl Iterator<Item = Sample> {
        self.text.lines().filter(move |line| line.starts_with(prefix) && !line.starts_with('#')).filter_map(parse)
    }

    /// The sum of the series called `name` that have all these labels; 0 if there is none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let has_labels = |sample: &Sample| {
            labels.iter().all(|(key, value)| sample.labels.get(*key).is_some_and(|found| found == value))
        };
        self.samples(name).filter(|sample| sample.name == name && has_labels(sample)).fold(0.0, |sum, s| sum + s.value)
    }

    /// [`sum`](Self::sum) as a whole number, for comparing counts.
    #[expect(clippy::cast_possible_truncation, reason = "counts are whole and small")]
    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> i64 {
        self.sum(name, labels).round() as i64
    }
}

fn parse(line: &str) -> Option<Sample> {
    let (name, mut rest) = line.split_at(line.find(['{', ' '])?);
    let mut labels = BTreeMap::new();
    while let Some((key, quoted)) = rest.strip_prefix(['{', ',']).and_then(|pair| pair.split_once("=\"")) {
        let mut value = String::new();
        let mut characters = quoted.chars();
        loop {
            match characters.next()? {
                '"' => break,
                '\\' => value.push(characters.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped })?),
                plain => value.push(plain),
            }
        }
        labels.insert(key.to_owned(), value);
        rest = characters.as_str();
    }
    let value = rest.trim_start_matches(['{', ',', '}']).split_whitespace().next()?.parse().ok()?;
    Some(Sample { name: name.to_owned(), labels, value })
}
