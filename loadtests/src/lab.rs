//! What a scenario works with: its cluster, its sizes and the figures that it has recorded.

use std::cell::{Cell, RefCell};

use anyhow::Result;
use testbed::Client;

use crate::objects::resource_version;
use crate::options::{Options, Scale};
use crate::report::{Figure, Outcome, Row};
use crate::site::Site;

pub struct Lab<'a> {
    pub site: &'a Site,
    pub options: &'a Options,
    /// Set-up and writes go straight to the API server, on both sides.
    pub admin: Client,
    /// Starts the name, and is the label, of everything cluster-scoped that this scenario creates.
    pub id: String,
    /// What tenants get for a type of which they may read nothing.
    pub unreadable: Cell<&'static str>,
    /// The name of the third side, if there is one.
    pub yardstick: Cell<Option<&'static str>>,
    setting: RefCell<String>,
    rows: RefCell<Vec<Row>>,
}

impl<'a> Lab<'a> {
    pub fn new(site: &'a Site, options: &'a Options) -> Self {
        let id = format!("loadtest-{:06x}", fastrand::u32(..1 << 24));
        let (yardstick, setting, rows) = Default::default();
        Self { site, options, admin: site.admin(), id, unreadable: Cell::new("forbidden"), yardstick, setting, rows }
    }

    pub fn size<T>(&self, full: T, tiny: T) -> T {
        if self.is_full() { full } else { tiny }
    }

    pub fn is_full(&self) -> bool {
        self.options.scale == Scale::Full
    }

    /// Says in the report what load the figures are for.
    pub fn describe(&self, setting: String) {
        self.setting.replace(setting);
    }

    /// etcd's current revision, from which a watch sees only what is written later.
    pub async fn revision(&self) -> Result<u64> {
        let nothing = self.admin.get("/api/v1/namespaces?fieldSelector=metadata.name=none").send().await?.ok()?;
        resource_version(&nothing.body)
    }

    pub fn update_row(&self, figure: &Figure, update: impl FnOnce(&mut Row)) {
        let mut rows = self.rows.borrow_mut();
        let index = rows.iter().position(|row| row.figure.name == figure.name).unwrap_or_else(|| {
            rows.push(Row::new(figure.clone()));
            rows.len() - 1
        });
        update(&mut rows[index]);
    }

    /// Adds `ratio`: the medians of one recorded figure over those of another.
    pub fn record_ratio(&self, ratio: &Figure, over: &Figure, under: &Figure) {
        let medians = |figure: &Figure| {
            let rows = self.rows.borrow();
            let row = rows.iter().find(|row| row.figure.name == figure.name)?;
            Some((row.direct.median(), row.proxy.median()))
        };
        if let Some((over, under)) = medians(over).zip(medians(under)) {
            self.update_row(ratio, |row| {
                row.direct.push(over.0 / under.0);
                row.proxy.push(over.1 / under.1);
            });
        }
    }

    pub fn into_outcome(self, name: &'static str, failure: Option<String>) -> Outcome {
        let judged = self.is_full() && failure.is_none();
        let mut rows = self.rows.into_inner();
        for row in &mut rows {
            row.met = row.meets_target().filter(|_| judged);
        }
        Outcome { name, yardstick: self.yardstick.get(), setting: self.setting.into_inner(), rows, failure }
    }
}
