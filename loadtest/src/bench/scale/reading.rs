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

/// `IMAGE` stands for the image that most workloads have.
const PAGES: [&str; 18] = [
    "/",
    "/workloads",
    "/workloads?state=failing",
    "/workloads?team=team-0&state=failing",
    "/workloads?q=service-999",
    "/workload?cluster=cluster-0000&namespace=namespace-0&kind=Deployment&name=service-0",
    "/images",
    "/images?q=no-such-image",
    "/image?image=IMAGE",
    "/teams",
    "/clusters",
    "/cluster?name=cluster-0000",
    "/policies",
    "/policy?name=signed",
    "/events",
    "/events?q=service-99",
    "/exceptions",
    "/audit",
];
const TEAM_PAGES: [&str; 4] = ["/", "/workloads?state=failing", "/images", "/events"];
const GROWTH: Target = Target::AtMost(3.0);
/// What takes under this many milliseconds may grow as it likes.
const QUICK_MS: f64 = 100.0;
/// A dashboard's variables, each with a value that both fleets have.
const FILTERS: [(&str, &str); 4] =
    [("cluster", "cluster-0000"), ("namespace", "namespace-0"), ("team", "team-0"), ("policy", POLICY)];
/// It reads what `promote` lists, as the last scan found it.
const DENIED_LIST: &str = "SELECT * FROM reporting.findings WHERE policy = 'signed' AND state = 'failing'";
const PROMOTE_ROUNDS: usize = 3;

/// What the pages of one fleet are asked for with.
struct Visitor {
    image: String,
    team_token: String,
}

impl Visitor {
    fn of(central: &Central) -> anyhow::Result<Self> {
        let service = central.service()?;
        let cli = |command: &str| service.cli(&Vec::from_iter(command.split(' ')), "")?.ok();
        let images: serde_json::Value = serde_json::from_str(&cli("images --limit 1 -o json")?)?;
        let image =
            images.pointer("/0/image").and_then(|image| image.as_str()).context("no image is listed")?;
        cli("token add team-0 --role viewer --team team-0 --out team-0.yaml")?;
        let team_token = countersign_client::Access::read(&service.home().join("team-0.yaml"))?.token;
        Ok(Self { image: image.to_owned(), team_token })
    }
}

/// `centrals` are the large fleet's and the small one's.
pub fn run(lab: &Lab, size: &Size, centrals: [&Central; 2]) -> anyhow::Result<Vec<Row>> {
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
        anyhow::Ok((Row::new(work, work, &large, GROWTH).against("a tenth", &small).or_under(QUICK_MS), time))
    };

    let mut groups = Vec::new();
    for name in ["adoption", "containers"] {
        let dashboard = grafana::dashboard(&format!("{name}.json"))?;
        let time_query = |(title, sql): (String, String)| {
            let sql = grafana::expand(&sql, &dashboard, None)?;
            compare(&format!("{name}: {title}"), size.rounds, &|_, reader| query(reader, &sql))
        };
        let parts = grafana::sql_queries(&dashboard)
            .into_iter()
            .flat_map(with_filters)
            .map(time_query)
            .collect::<Result<Vec<_>, _>>()?;
        groups.push((name, format!("Queries of the {name} dashboard"), parts));
    }
    let visitors = [Visitor::of(large)?, Visitor::of(small)?];
    let open = |central: &Central, path: &str, as_team: bool| {
        let [of_large, of_small] = &visitors;
        let visitor = if std::ptr::eq(central, large) { of_large } else { of_small };
        let token = if as_team { &visitor.team_token } else { &central.admin.access.token };
        page(central, &path.replace("IMAGE", &visitor.image), token)
    };
    for (id, work, paths, as_team) in
        [("pages", "Web pages", &PAGES[..], false), ("team-pages", "A team's web pages", &TEAM_PAGES, true)]
    {
        let time_page = |path: &&str| {
            compare(&format!("{id} {path}"), size.rounds, &|central, _| open(central, path, as_team))
        };
        groups.push((id, work.to_owned(), paths.iter().map(time_page).collect::<Result<_, _>>()?));
    }

    let mut rows = Vec::new();
    for (id, work, parts) in groups {
        let (parts, times): (Vec<Row>, Vec<Duration>) = parts.into_iter().unzip();
        rows.extend(Row::worst_of(&format!("scale-{id}"), &work, parts));
        let slowest = Figure::from(times.into_iter().max().unwrap_or_default());
        rows.push(Row::new(
            &format!("scale-{id}-slowest"),
            format!("{work}, the slowest"),
            slowest,
            Target::AtMost(if id.ends_with("pages") { 0.3 } else { 1.0 }),
        ));
    }
    let [(_, large_reader), _] = &sides;
    let [whole, list] = alternate(size.rounds.min(PROMOTE_ROUNDS), |side| {
        let mut once = Latencies::default();
        once.time(|| if side == 0 { promote(large, "") } else { query(large_reader, DENIED_LIST) })?;
        Ok(once)
    })?;
    let row = Row::new("scale-promote", "promote --dry-run, the whole fleet", &whole, Target::AtMost(3.0));
    rows.push(row.against("the SQL that reads its list", &list));
    let (mut row, _) =
        compare("promote --dry-run, one cluster", size.rounds.min(PROMOTE_ROUNDS), &|central, _| {
            promote(central, "countersign.dev/cluster=cluster-0000")
        })?;
    row.id = "scale-promote-one".to_owned();
    rows.push(row);
    Ok(rows)
}

/// Returns the query as it is, and once more for each of its variables, with one value chosen.
fn with_filters((title, sql): (String, String)) -> Vec<(String, String)> {
    let mut variants = vec![(title.clone(), sql.clone())];
    for (variable, value) in FILTERS {
        let filtered = sql.replace(&format!("${{{variable}:sqlstring}}"), &format!("'{value}'"));
        if filtered != sql {
            variants.push((format!("{title}, one {variable}"), filtered));
        }
    }
    variants
}

/// Unprepared, as Grafana sends it.
fn query(reader: &PgPool, sql: &str) -> anyhow::Result<()> {
    block_on(async {
        Ok(sqlx::raw_sql(AssertSqlSafe(sql)).fetch(reader).try_for_each(async |_| Ok(())).await?)
    })
}

fn page(central: &Central, path: &str, token: &str) -> anyhow::Result<()> {
    let url = format!("http://{}{path}", central.service()?.http_address);
    let reply = http::send(http::client(None)?.get(url).bearer_auth(token))?;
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
