//! Has sqlx check the queries against the data in `.sqlx/`, so that a build needs no database.

fn main() {
    // The migrations are embedded, so a new one must cause a rebuild.
    println!("cargo::rerun-if-changed=../../migrations");
    println!("cargo::rerun-if-changed=../../.sqlx");

    // Left to itself, sqlx would connect to DATABASE_URL, which may be set for the service.
    // `cargo xtask sql` sets both of these variables, so that it does connect, and writes new data.
    println!("cargo::rerun-if-env-changed=SQLX_OFFLINE");
    println!("cargo::rerun-if-env-changed=SQLX_OFFLINE_DIR");
    if std::env::var_os("SQLX_OFFLINE").is_none() {
        println!("cargo::rustc-env=SQLX_OFFLINE=true");
    }
}
