//! What people wait for: dashboard queries, web pages and `promote --dry-run`.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use countersign_testbed::{grafana, http};
use futures::TryStreamExt as _;
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, PgPool};

use crate::bench::{Size, alternate};
use crate::lab::{Central, Lab};
use crate::load::{Latencies, block_on};
use crate::report::{Figure, Row, Target};
use crate::simulated::made_up::POLICY;

const GROWTH: Target = Target::AtMost(3.0);
const PROMOTE_ROUNDS: usize = 3;

/// `centrals` are the large fleet's and the small one's.
pub fn run(lab: &Lab, size: &Size, centrals: [&Central; 2]) -> anyhow::Result<Vec<Row>> {
    // A month of events came in minutes, and autovacuum has not had its month.
    centrals.iter().try_for_each(|central| central.execute("VACUUM ANALYZE"))?;
    let reader = |central: &Central| {
        let url = grafana::reader_of(&lab.postgres, &central.database_url)?;
        block_on(async { Ok(PgPoolOptions::new().test_before_acquire(false).connect(&url).await?) })
    };
    let [large, small] = centrals;
    let sides = [(large, reader(large)?), (small, reader(small)?)];
    let compare = |work: &str, rounds, read: &dyn Fn(&Central, &PgPool) -> anyhow::Result<()>| {
        let [large, small] = alternate(rounds, |side| {
            let (mut once, (central, reader)) =
                (Latencies::default(), sides.get(side).context("there is no such side")?);
            once.time(|| read(central, reader)).with_context(|| format!("cannot read {work}")).map(|()| once)
        })?;
        let time = Duration::from_secs_f64(large.percentile(50) / 1000.0);
        anyhow::Ok((Row::new(work, work, &large, GROWTH).against("a tenth", &small), time))
    };

    let mut groups = Vec::new();
    for name in ["adoption", "containers"] {
        let dashboard = grafana::dashboard(&format!("{name}.json"))?;
        let time_query = |(title, sql): (String, String)| {
            let sql = grafana::expand(&sql, &dashboard, None)?;
            compare(&format!("{name}: {title}"), size.rounds, &|_, reader| query(reader, &sql))
        };
        let parts =
            grafana::sql_queries(&dashboard).into_iter().map(time_query).collect::<Result<Vec<_>, _>>()?;
        groups.push((name, format!("Queries of the {name} dashboard"), parts));
    }
    let time_page = |path| compare(&format!("page {path}"), size.rounds, &|central, _| page(central, path));
    let pages = ["/", "/findings", "/findings?cluster=cluster-0000"].into_iter().map(time_page);
    groups.push(("pages", "Web pages".to_owned(), pages.collect::<Result<_, _>>()?));

    let mut rows = Vec::new();
    for (id, work, parts) in groups {
        let (parts, times): (Vec<Row>, Vec<Duration>) = parts.into_iter().unzip();
        rows.extend(Row::worst_of(&format!("scale-{id}"), &work, parts));
        let slowest = Figure::from(times.into_iter().max().unwrap_or_default());
        rows.push(Row::new(
            &format!("scale-{id}-slowest"),
            format!("{work}, the slowest"),
            slowest,
            Target::AtMost(1.0),
        ));
    }
    for (id, work, clusters) in [
        ("scale-promote", "promote --dry-run, the whole fleet", ""),
        ("scale-promote-one", "promote --dry-run, one cluster", "countersign.dev/cluster=cluster-0000"),
    ] {
        let (mut row, _) =
            compare(work, size.rounds.min(PROMOTE_ROUNDS), &|central, _| promote(central, clusters))?;
        row.id = id.to_owned();
        rows.push(row);
    }
    Ok(rows)
}

/// Unprepared, as Grafana sends it.
fn query(reader: &PgPool, sql: &str) -> anyhow::Result<()> {
    block_on(async {
        Ok(sqlx::raw_sql(AssertSqlSafe(sql)).fetch(reader).try_for_each(async |_| Ok(())).await?)
    })
}

fn page(central: &Central, path: &str) -> anyhow::Result<()> {
    let url = format!("http://{}{path}", central.service()?.http_address);
    let reply = http::send(http::client(None)?.get(url).bearer_auth(&central.admin.access.token))?;
    ensure!(reply.status.is_success(), "it answered {}", reply.status);
    Ok(())
}

/// Some workloads are unsigned, so the right answer is no.
fn promote(central: &Central, clusters: &str) -> anyhow::Result<()> {
    let output = central.service()?.cli(&["promote", POLICY, "--dry-run", "--clusters", clusters], "")?;
    let said = format!("{}{}", output.stdout, output.stderr);
    let is_whole = said.contains("would be denied") && !said.contains("still being verified");
    ensure!(output.code == Some(1) && is_whole, "it said: {}", output.stderr);
    Ok(())
}
