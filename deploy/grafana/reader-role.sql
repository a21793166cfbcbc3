-- A login role that can read the schema `reporting` and nothing else. Run this in Countersign's
-- database after the service's first start; running it again is harmless. It sets no password.
BEGIN;

DO $$
BEGIN
    -- Roles belong to the server, so a run in another database may have made it.
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = 'countersign_reader') THEN
        CREATE ROLE countersign_reader LOGIN;
        -- A session can change these. It is the grants that keep it from writing.
        ALTER ROLE countersign_reader SET default_transaction_read_only = on;
        ALTER ROLE countersign_reader SET statement_timeout = '30s';
    END IF;
EXCEPTION WHEN duplicate_object OR unique_violation THEN
    NULL; -- Another run made it just now.
END
$$;

-- The planner takes each JSON list for 100 rows, and would spend longer compiling a query than running it.
ALTER ROLE countersign_reader SET jit = off;

GRANT USAGE ON SCHEMA reporting TO countersign_reader;
GRANT SELECT ON ALL TABLES IN SCHEMA reporting TO countersign_reader;

DO $$
BEGIN
    EXECUTE format('GRANT CONNECT ON DATABASE %I TO countersign_reader', current_database());
    -- Later views are made by the role that runs the migrations, which need not be the one running this.
    EXECUTE format(
        'ALTER DEFAULT PRIVILEGES FOR ROLE %s IN SCHEMA reporting GRANT SELECT ON TABLES TO countersign_reader',
        (SELECT nspowner::regrole FROM pg_namespace WHERE nspname = 'reporting')
    );
END
$$;

COMMIT;
