//! One measured quantity: its runs on each side, their medians, and whether its target holds.

use std::fmt;

use serde::ser::{Serialize, SerializeStruct, Serializer};

#[derive(Clone, Copy, Debug, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    /// The proxy's figure is at least this many times below the direct one.
    TimesLess(f64),
    /// The same for the API server behind the proxy.
    ApiServerTimesLess(f64),
    /// The proxy's figure is at most this many times the direct one.
    AtMostTimes(f64),
    /// The proxy's figure is below the direct one.
    Lower,
    /// The proxy's figure is below the yardstick's.
    BelowYardstick,
    /// As `TimesLess`, or else at most this many times the yardstick's figure.
    TimesLessOrNearYardstick(f64, f64),
    AtMost(f64),
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Figure {
    pub name: String,
    pub unit: &'static str,
    pub target: Option<Target>,
}

impl Figure {
    pub fn new(name: impl Into<String>, unit: &'static str) -> Self {
        Self { name: name.into(), unit, target: None }
    }

    /// A cost at ten times the unrelated load, over the same cost before. The target is no growth, give or take noise.
    pub fn growth() -> Self {
        Self::new("Growth from 1× to 10×", "times").target(Target::AtMost(1.25))
    }

    pub fn target(self, target: impl Into<Option<Target>>) -> Self {
        Self { target: target.into(), ..self }
    }
}

/// A value per run.
#[derive(Clone, Debug, Default)]
pub struct Series(Vec<f64>);

impl Series {
    /// Leaves out what could not be measured.
    pub fn push(&mut self, value: f64) {
        self.0.extend(value.is_finite().then_some(value));
    }

    pub fn runs(&self) -> &[f64] {
        &self.0
    }

    /// NaN without runs.
    pub fn median(&self) -> f64 {
        let mut runs = self.0.clone();
        runs.sort_by(f64::total_cmp);
        match runs.len() {
            0 => f64::NAN,
            count => f64::midpoint(runs[(count - 1) / 2], runs[count / 2]),
        }
    }
}

impl Serialize for Series {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut series = serializer.serialize_struct("Series", 2)?;
        series.serialize_field("median", &self.median())?;
        series.serialize_field("runs", &self.0)?;
        series.end()
    }
}

#[derive(Clone, Debug, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    #[serde(flatten)]
    pub figure: Figure,
    pub direct: Series,
    pub proxy: Series,
    pub api_server_behind_proxy: Series,
    pub sum: Series,
    pub yardstick: Series,
    /// `None` without a target, or without a full-size measurement of it.
    pub met: Option<bool>,
}

impl Row {
    pub fn new(figure: Figure) -> Self {
        let [direct, proxy, api_server_behind_proxy, sum, yardstick] = Default::default();
        Self { figure, direct, proxy, api_server_behind_proxy, sum, yardstick, met: None }
    }

    pub fn meets_target(&self) -> Option<bool> {
        let (direct, proxy) = (self.direct.median(), self.proxy.median());
        let margin = match self.figure.target? {
            Target::TimesLess(times) => direct - times * proxy,
            Target::ApiServerTimesLess(times) => direct - times * self.api_server_behind_proxy.median(),
            Target::AtMostTimes(times) => times * direct - proxy,
            Target::Lower => direct - proxy,
            Target::BelowYardstick => self.yardstick.median() - proxy,
            Target::TimesLessOrNearYardstick(times, near) => {
                (direct - times * proxy).max(near * self.yardstick.median() - proxy)
            }
            Target::AtMost(limit) => limit - proxy,
        };
        (!margin.is_nan()).then_some(margin >= 0.0)
    }

    /// The proxy against the direct side, in the terms of the target.
    pub fn comparison(&self) -> String {
        let (direct, proxy) = (self.direct.median(), self.proxy.median());
        let ratio = |value: f64| match direct / value {
            _ if !(direct > 0.0 && value > 0.0) => String::new(),
            ratio if ratio >= 1.0 => format!("{}× less", Number(ratio)),
            ratio => format!("{}× more", Number(ratio.recip())),
        };
        match self.figure.target {
            Some(Target::ApiServerTimesLess(_)) => ratio(self.api_server_behind_proxy.median()),
            Some(Target::AtMost(_)) => String::new(),
            _ => ratio(proxy),
        }
    }

    pub fn verdict(&self) -> String {
        let unit = self.figure.unit;
        let target = match self.figure.target {
            None => return String::new(),
            Some(Target::TimesLess(times)) => format!("{times}× less"),
            Some(Target::ApiServerTimesLess(times)) => format!("{times}× less for the API server"),
            Some(Target::AtMostTimes(times)) => format!("at most {times}× as much"),
            Some(Target::Lower) => "lower".to_owned(),
            Some(Target::BelowYardstick) => "below the yardstick".to_owned(),
            Some(Target::TimesLessOrNearYardstick(times, near)) => {
                format!("{times}× less, or at most {near}× the yardstick")
            }
            Some(Target::AtMost(limit)) => format!("at most {limit} {unit}"),
        };
        format!("{target}: {}", self.met.map_or("not judged", |met| if met { "met" } else { "**missed**" }))
    }
}

/// The smallest value that at least `percent` of the values do not exceed. NaN if there are none.
pub fn percentile(values: &mut [f64], percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get((values.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

/// Shows about three significant digits, and nothing for NaN.
pub struct Number(pub f64);

impl fmt::Display for Number {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = match self.0.abs() {
            size if size.is_nan() => return Ok(()),
            0.0 | 100.0.. => 0,
            10.0.. => 1,
            1.0.. => 2,
            _ => 3,
        };
        write!(formatter, "{:.decimals$}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(target: Target, direct: &[f64], proxy: &[f64]) -> Row {
        let row = Row::new(Figure::new("cost", "ms").target(target));
        Row { direct: Series(direct.to_vec()), proxy: Series(proxy.to_vec()), ..row }
    }

    #[test]
    fn targets_are_judged_on_medians_and_only_when_measured() {
        assert_eq!(row(Target::TimesLess(6.0), &[60.0, 1.0, 70.0], &[10.0, 99.0, 9.0]).meets_target(), Some(true));
        assert_eq!(row(Target::TimesLess(6.0), &[59.0], &[10.0]).meets_target(), Some(false));
        assert_eq!(row(Target::TimesLess(6.0), &[], &[10.0]).meets_target(), None);
        assert_eq!(row(Target::BelowYardstick, &[1.0], &[1.6]).meets_target(), None);
        let beside = |yardstick| {
            let row = row(Target::TimesLessOrNearYardstick(2.5, 1.1), &[20.0], &[10.0]);
            Row { yardstick: Series(vec![yardstick]), ..row }.meets_target()
        };
        assert_eq!([beside(9.5), beside(9.0)], [Some(true), Some(false)]);
        assert_eq!(row(Target::AtMost(50.0), &[], &[20.0, 70.0]).meets_target(), Some(true));
        assert_eq!(row(Target::ApiServerTimesLess(10.0), &[100.0], &[1.0]).meets_target(), None);
    }

    #[test]
    fn a_worse_figure_is_called_worse() {
        assert_eq!(row(Target::Lower, &[2.0], &[5.0]).comparison(), "2.50× more");
        assert_eq!(row(Target::Lower, &[5.0], &[2.0]).comparison(), "2.50× less");
    }

    #[test]
    fn percentiles_use_the_nearest_rank() {
        let mut values: Vec<_> = (1..=200).rev().map(f64::from).collect();
        assert_eq!([50, 99, 100].map(|percent| percentile(&mut values, percent).to_string()), ["100", "198", "200"]);
    }
}
