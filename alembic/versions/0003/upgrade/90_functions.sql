-- Written by scripts/write-revision. Do not edit.

-- Which releases of the package this schema serves.
--
-- A client is known by the revision that it was released with. It runs on that revision, and on later ones
-- until they raise _oldest_client. Both values are functions, so that a dump of the schema alone still has
-- them.

-- This schema's revision. `migrate` restores Alembic's version table from it, if that table is empty.
create or replace function pgsquehub._revision() returns text
language sql stable
return '0003';

-- Raise this only in a revision that an older client cannot work with. Running workers then stop.
create or replace function pgsquehub._oldest_client() returns text
language sql stable
return '0003';

-- Pinned query plans.
--
-- A queue's size swings between nothing and millions faster than statistics follow, and a plan that
-- suits an empty table is ruinous on a full one. So plans are made not to depend on statistics:
--
-- * Each function that a client calls is pinned to index scans, and those it calls inherit that.
-- * Joins are written `a.id = any (array[b.id])`. Such a condition can be neither hashed nor merged,
--   which leaves one plan: an index lookup for each row of b. This works only for an index's first
--   column. On a later one, the planner may turn such a condition into a filter.
-- * `offset 0` keeps the planner from merging a subquery into the query around it.
-- * `(...) is true` keeps the planner from choosing an index for the conditions inside.

create or replace procedure pgsquehub._pin_plans(variadic functions regproc[])
language plpgsql as $$
declare
    pinned regproc;
begin
    foreach pinned in array functions loop
        execute format(
            'alter function %s set enable_seqscan = off set enable_bitmapscan = off '
            'set enable_sort = off set jit = off set plan_cache_mode = force_generic_plan',
            pinned::regprocedure
        );
    end loop;
end $$;

-- The notify mode.
--
-- Every dispatch needs the mode, and reading it from queue_settings would take a plain dispatch from 47 to 69
-- microseconds of the server's time. So notify_mode() returns a constant, which the planner inlines.

-- Defines notify_mode() from queue_settings. set_notify_mode calls this, and so does every revision.
create or replace procedure pgsquehub._write_notify_mode()
language plpgsql as $$
declare
    mode constant text := (select value from pgsquehub.queue_settings where name = 'notify_mode');
begin
    -- A database restored from a dump of the schema alone has its mode only in the function.
    if mode is not null or to_regproc('pgsquehub.notify_mode') is null then
        execute format(
            'create or replace function pgsquehub.notify_mode() returns text language sql stable return %L',
            coalesce(mode, 'gated')
        );
    end if;
end $$;

call pgsquehub._write_notify_mode();

comment on function pgsquehub.notify_mode is 'When new work is announced: gated, always or off.';

create or replace function pgsquehub.set_notify_mode(mode text) returns void
language plpgsql as $$
begin
    mode := lower(btrim(mode));
    if mode is null or mode not in ('gated', 'always', 'off') then
        raise invalid_parameter_value using message = 'the notify mode must be gated, always or off';
    end if;
    insert into pgsquehub.queue_settings (name, value) values ('notify_mode', mode)
    on conflict (name) do update set value = excluded.value;
    call pgsquehub._write_notify_mode();
end $$;

comment on function pgsquehub.set_notify_mode is
    'Notify the channel pgsquehub only for idle workers (gated), always, or never (off).';

-- Waking idle workers.
--
-- NOTIFY holds a server-wide lock until its commit is flushed, so notifying on every dispatch would
-- put the application's commits in single file. Each queue therefore has a gate: an advisory lock that
-- an idle worker holds exclusively. A dispatch tries to share it, and notifies only if it cannot.
-- If it can, no worker gets the gate before that dispatch has committed, and a worker always looks
-- once more after getting it. So no wake-up is lost.

-- The key of a queue's gate. Queues share 256 gates, so that a dispatch to many queues, or a worker on many,
-- cannot fill the server's lock table. Sharing a gate costs only some needless notifications.
create or replace function pgsquehub._gate(queue text) returns bigint
language sql immutable
return 7370837000000 + (pg_catalog.hashtextextended(queue, 7370837) & 255);

-- Notifies the queue's idle workers when this transaction commits, if there are any. Returns whether it will.
create or replace function pgsquehub._wake(queue text) returns boolean
language sql volatile
return case
    when pgsquehub.notify_mode() = 'off' then false
    when pgsquehub.notify_mode() = 'gated' and pg_try_advisory_xact_lock_shared(pgsquehub._gate(queue))
        then false
    else pg_notify('pgsquehub', queue) is not null
end;

-- Checks of the public functions' arguments. Each _checked function raises an error, or returns the clean
-- value. The Python package makes the same checks before it sends anything.

create or replace function pgsquehub._require(condition boolean, message text) returns void
language plpgsql as $$
begin
    if condition is not true then
        raise invalid_parameter_value using message = message;
    end if;
end $$;

-- Reads a number that a session can set, as in SET pgsquehub.max_job_bytes = 100000.
create or replace function pgsquehub._setting(name text, fallback bigint) returns bigint
language sql stable
return coalesce(nullif(current_setting('pgsquehub.' || name, true), '')::bigint, fallback);

create or replace function pgsquehub._checked_queue(queue text) returns text
language plpgsql as $$
begin
    queue := btrim(queue);
    perform pgsquehub._require(
        queue collate "C" ~ '^[A-Za-z0-9._-]{1,128}$', 'a queue name is 1 to 128 letters, digits and ._-'
    );
    return queue;
end $$;

create or replace function pgsquehub._checked_seconds(duration interval, name text, may_be_zero boolean default false)
returns float8
language plpgsql as $$
begin
    if duration < '0' then
        raise invalid_parameter_value using message = name || ' must not be negative';
    elsif duration = '0' and not may_be_zero then
        raise invalid_parameter_value using message = name || ' must be more than zero';
    elsif duration > '100 years' then
        raise invalid_parameter_value using message = name || ' must be at most 100 years';
    end if;
    return extract(epoch from duration);
end $$;

create or replace function pgsquehub._checked_limit(key text, concurrency integer, rate integer, per interval)
returns pgsquehub.limit_rule
language plpgsql as $$
begin
    if num_nonnulls(key, concurrency, rate, per) = 0 then
        return null;
    end if;
    perform
        pgsquehub._require(key ~ '^[^[:cntrl:]]{1,255}$', 'a limit key is 1 to 255 printable characters'),
        pgsquehub._require(least(concurrency, rate) > 0, 'a limit needs a concurrency or rate of 1 or more'),
        pgsquehub._require((rate is null) = (per is null), 'a limit''s rate and per go together');
    return (key, concurrency, rate, pgsquehub._checked_seconds(per, 'per'));
end $$;

-- Returns the tags in the order given and without repeats, or null if there are none.
create or replace function pgsquehub._checked_tags(tags text[]) returns text[]
language plpgsql as $$
begin
    perform pgsquehub._require(btrim(tag) ~ '^[^[:cntrl:]]{1,128}$', 'a tag is 1 to 128 printable characters')
    from unnest(tags) tag;
    tags := array(
        select btrim(tag) from unnest(tags) with ordinality given (tag, place) group by 1 order by min(place)
    );
    perform pgsquehub._require(cardinality(tags) <= 10, 'a job has at most 10 tags');
    return nullif(tags, '{}');
end $$;

create or replace function pgsquehub._checked_tenant(tenant text) returns text
language plpgsql as $$
begin
    tenant := btrim(tenant);
    perform pgsquehub._require(
        tenant is null or tenant ~ '^[^[:cntrl:]]{1,128}$', 'a tenant is 1 to 128 printable characters'
    );
    return tenant;
end $$;

-- Returns the extras that any job may have, in the form that _with_extras takes.
create or replace function pgsquehub._checked_extras(tags text[], tenant text, expires interval, expires_at timestamptz)
returns jsonb
language plpgsql as $$
begin
    perform
        pgsquehub._require(expires is null or expires_at is null, 'give expires or expires_at, not both'),
        pgsquehub._require(
            expires_at is null or expires_at < clock_timestamp() + '100 years',
            'expires_at is over 100 years away'
        );
    return jsonb_build_object(
        'tags', pgsquehub._checked_tags(tags), 'tenant', pgsquehub._checked_tenant(tenant),
        'expires_in', pgsquehub._checked_seconds(expires, 'expires'),
        'expires_at', case when expires_at is not null then greatest(extract(epoch from expires_at), 1) end
    );
end $$;

create or replace function pgsquehub._digest_of(key text) returns text
language sql stable
return encode(sha256(convert_to(key, 'utf8')), 'hex');

create or replace function pgsquehub._checked_debounce(key text, wait interval, max_wait interval) returns jsonb
language plpgsql as $$
begin
    if num_nonnulls(key, wait, max_wait) = 0 then
        return null;
    end if;
    perform
        pgsquehub._require(key <> '', 'a debounce key must not be empty'),
        pgsquehub._require(wait is not null, 'a debounce key needs a debounce_wait'),
        pgsquehub._require(
            max_wait is null or max_wait >= wait, 'debounce_max_wait must not be less than debounce_wait'
        );
    return jsonb_build_object(
        'key', pgsquehub._digest_of(key),
        'wait', pgsquehub._checked_seconds(wait, 'debounce_wait', may_be_zero => true),
        'max_wait', pgsquehub._checked_seconds(max_wait, 'debounce_max_wait', may_be_zero => true)
    );
end $$;

create or replace function pgsquehub._checked_job(job text, payload text, queue text, priority integer)
returns pgsquehub._new_job
language plpgsql as $$
declare
    max_bytes constant bigint := pgsquehub._setting('max_job_bytes', 60000);
    parsed jsonb;
    checked pgsquehub._new_job;
begin
    job := btrim(job);
    perform
        pgsquehub._require(job ~ '^[^[:cntrl:]]{1,200}$', 'a job name is 1 to 200 printable characters'),
        pgsquehub._require(priority between -32768 and 32767, 'priority must be from -32768 to 32767'),
        pgsquehub._require(
            octet_length(job) + coalesce(octet_length(payload), 0) <= max_bytes,
            format('a job''s name and payload are at most %s bytes', max_bytes)
        );
    -- A payload may hold an escaped NUL, though jsonb may not.
    parsed := replace(payload, E'\\u0000', E'\\u0001');
    perform
        pgsquehub._require(jsonb_typeof(parsed) = 'object', 'a payload must be a JSON object'),
        pgsquehub._require(
            not parsed @? 'strict $.**{64} ? (@.type() == "object" || @.type() == "array")',
            'a payload nests at most 64 deep'
        );
    checked.job := job;
    checked.payload := payload;
    checked.queue := pgsquehub._checked_queue(queue);
    checked.priority := priority;
    return checked;
end $$;

-- The history's settings, which are rows of queue_settings.
--
-- Every end of a job must know whether the history is on. So _keeps_history() returns a constant, as
-- notify_mode() does, and is defined again whenever the answer changes.

create or replace function pgsquehub._stored_history_settings(out hours float8, out max_jobs bigint)
language sql stable as $$
    select coalesce((select value::float8 from pgsquehub.queue_settings where name = 'history_hours'), 24),
        coalesce(
            (select value::bigint from pgsquehub.queue_settings where name = 'history_max_jobs'), 5000000
        )
$$;

-- Defines _keeps_history() from the settings. It runs with its owner's rights, so that any role that may
-- write the settings can turn the history off. That is safe, since it only makes the function agree with the
-- table.
create or replace procedure pgsquehub._write_keeps_history()
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform pg_advisory_xact_lock(7370837, -2);
    execute format(
        'create or replace function pgsquehub._keeps_history() returns boolean language sql stable return %s',
        (select (hours > 0 and max_jobs > 0)::text from pgsquehub._stored_history_settings())
    );
end $$;

call pgsquehub._write_keeps_history();

create or replace function pgsquehub.history_settings(
    inout hours float8 default null, inout max_jobs bigint default null
)
language plpgsql as $$
begin
    perform
        pgsquehub._require(coalesce(hours, 0) between 0 and 876600, 'hours must be from 0 to 100 years'),
        pgsquehub._require(coalesce(max_jobs, 0) >= 0, 'max_jobs must not be negative');
    if num_nonnulls(hours, max_jobs) > 0 then
        insert into pgsquehub.queue_settings (name, value)
        select *
        from (values ('history_hours', hours::text), ('history_max_jobs', max_jobs::text)) s (name, value)
        where value is not null
        on conflict (name) do update set value = excluded.value;
    end if;
    select s.hours, s.max_jobs into hours, max_jobs from pgsquehub._stored_history_settings() s;
    if pgsquehub._keeps_history() <> (hours > 0 and max_jobs > 0) then
        call pgsquehub._write_keeps_history();
    end if;
end $$;

comment on function pgsquehub.history_settings is
    'How long finished jobs are remembered, and how many. Sets those given; either at 0 turns that off.';

-- Constructors for the row types that functions pass to each other, and other small helpers. The planner
-- inlines those that are written in SQL, so they cost nothing.

create or replace function pgsquehub._outcome_of(
    id bigint, token bigint, action text, delay float8 default null, refund integer default null,
    error_type text default null, message text default null,
    result text default null, keep_result float8 default null
) returns pgsquehub._outcome
language sql immutable as $$
    select (
        id, token, action, delay, refund, null, error_type, message, null, result, keep_result,
        null, null, null, null
    )::pgsquehub._outcome
$$;

create or replace function pgsquehub._new_job_of(
    id bigint, job text, payload text, queue text, priority smallint, options text, keep_result float8,
    "limit" pgsquehub.limit_rule, "unique" text default null,
    composition_id text default null, "position" integer default null
) returns pgsquehub._new_job
language sql immutable as $$
    select (
        id, job, payload, queue, priority, null, null, options, keep_result, "limit", "unique",
        composition_id, "position"
    )::pgsquehub._new_job
$$;

-- Joins a new job's options, which are for its worker, and its extras, which are for the store: tags, tenant,
-- expiry and so on. A record separator, which JSON cannot hold, goes between them. _new_job says why.
create or replace function pgsquehub._with_extras(options text, extras jsonb) returns text
language sql stable
return coalesce(coalesce(options, '') || E'\x1e' || nullif(jsonb_strip_nulls(extras), '{}')::text, options);

create or replace function pgsquehub._options_in(options text) returns text
language sql immutable
return nullif(split_part(options, E'\x1e', 1), '');

create or replace function pgsquehub._extras_in(options text) returns jsonb
language sql immutable
return nullif(split_part(options, E'\x1e', 2), '')::jsonb;

create or replace function pgsquehub._texts_of(list jsonb) returns text[]
language plpgsql immutable strict as $$
begin
    return array(select jsonb_array_elements_text(list));
end $$;

create or replace function pgsquehub._new_item_of(
    kind text, parent integer, last integer, starts_with integer, children integer default 0,
    job pgsquehub._new_job default null
) returns pgsquehub._new_item
language sql immutable as $$
    select (kind, parent, last, starts_with, children, job)::pgsquehub._new_item
$$;

-- The first id of the block that an id is in. Only jobs of one block share a row of the history, so a lookup
-- by id reads few rows. A block has 240 ids, since the arrays for that many just fit in a page.
create or replace function pgsquehub._block_start(id bigint) returns bigint
language sql immutable
return id - id % 240;

-- The due time of a suspended job that nothing but a signal or its children can wake.
create or replace function pgsquehub._never() returns timestamptz
language sql immutable
return timestamptz '9999-01-01 00:00+00';

-- Whether a number is in a sorted array, by binary search. It returns null in place of false for a number
-- that is below the first, and for a null array.
create or replace function pgsquehub._is_among(number bigint, sorted bigint[]) returns boolean
language sql immutable
return number = sorted[width_bucket(number, sorted)];

-- About how many bytes a payload takes in a reply. Only decompressing would tell the size of a compressed
-- payload, so that counts as the largest size that is allowed by default.
create or replace function pgsquehub._payload_bytes(payload json) returns integer
language sql stable
return case when pg_column_compression(payload) is null then pg_column_size(payload) else 60000 end;

-- The clock, for use in views. It claims to be stable, because a view with a volatile function in it is not
-- merged into the query that reads it.
create or replace function pgsquehub._now() returns timestamptz
language plpgsql stable as $$
begin
    return clock_timestamp();
end $$;

-- Keeps queue_tags, the index from a tag to its jobs, up to date.

-- Indexes the tags of jobs that have just been stored. It runs with its owner's rights, for roles that may
-- only dispatch. That is safe, since it only indexes tags that the jobs have.
create or replace function pgsquehub._note_tags(ids bigint[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    insert into pgsquehub.queue_tags (tag, job_id)
    select unnest(tags), id from pgsquehub.queue_jobs where id = any (ids)
    on conflict do nothing;
end $$;

-- Removes jobs from the index, once their last record has been deleted.
create or replace function pgsquehub._drop_tags(jobs pgsquehub._tagged[]) returns void
language plpgsql as $$
begin
    delete from pgsquehub.queue_tags where ctid = any (array(
        select entry.ctid from (select id, unnest(tags) as tag from unnest(jobs)) j, lateral (
            select t.ctid from pgsquehub.queue_tags t where t.tag = j.tag and t.job_id = j.id offset 0
        ) entry
    ));
end $$;

call pgsquehub._pin_plans('pgsquehub._note_tags');

-- Unique keys: their generations (see queue_unique_generations), and holding back a twin.
--
-- Those that a dispatch calls run with their owner's rights, for roles that may only dispatch. They show
-- nothing of a job, and act only on one whose stored digest the caller knows.

-- Whether the end of this job begins a new generation for its key. One in 64 does, whatever the pattern of ids.
create or replace function pgsquehub._ends_generation(id bigint) returns boolean
language sql immutable
return hashint8(id) & 63 = 0;

-- Only the end of a key's holder begins a generation, so none begins while a job has the key.
create or replace function pgsquehub._begin_generations(ended_digests text[]) returns void
language plpgsql as $$
begin
    insert into pgsquehub.queue_unique_generations as old (digest, generation, checked_at)
    select digest, extract(epoch from clock_timestamp()) * 1000000, clock_timestamp()
    from unnest(ended_digests) ended, split_part(ended, '#', 1) digest
    where array[ended] = pgsquehub._stored_digests(array[digest]) -- not so for a row inserted by hand
    order by digest
    on conflict (digest) do update
    set generation = greatest(excluded.generation, old.generation + 1), checked_at = excluded.checked_at;
end $$;

-- What each digest is stored as in its key's present generation.
create or replace function pgsquehub._stored_digests(digests text[]) returns text[]
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    return array(
        select given || coalesce((
            select '#' || r.generation::text from pgsquehub.queue_unique_generations r where r.digest = given
            order by r.generation desc limit 1
        ), '')
        from unnest(digests) given
    );
end $$;

-- Checks the jobs that this transaction has just `inserted`, since a generation may have begun after their digests
-- were read. It deletes those of a past generation, and then gives false.
create or replace function pgsquehub._confirm_generations(ids bigint[], stored_digests text[], inserted bigint[])
returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    late constant bigint[] := array(
        select j.id from (select unnest(ids) as id, unnest(stored_digests) as digest) j
        where j.digest is not null and pgsquehub._is_among(j.id, inserted) and case
            when strpos(j.digest, '#') > 0 then not pgsquehub._try_hold_generation(j.digest)
            else exists (
                select from pgsquehub.queue_unique_generations r where r.digest = j.digest
                order by r.generation desc offset 0
            )
        end
    );
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        perform pgsquehub._refuse_unseen_generations(stored_digests);
    end if;
    if late = '{}' then
        return true;
    end if;
    delete from pgsquehub.queue_jobs
    where id = any (late) and unique_digest = stored_digests[array_position(ids, id)];
    return false;
end $$;

-- Keeps _tidy_generations from deleting a generation, as it cannot yet see the job that has the key.
-- False if the generation is past.
create or replace function pgsquehub._try_hold_generation(stored_digest text) returns boolean
language plpgsql as $$
begin
    perform from pgsquehub.queue_unique_generations
    where digest = split_part(stored_digest, '#', 1) and generation >= split_part(stored_digest, '#', 2)::bigint
        and generation::text = split_part(stored_digest, '#', 2)
    order by generation -- a range in order, so that the plan cannot use the primary key and its dead versions
    for key share;
    return found;
end $$;

-- A snapshot that lasts a whole transaction does not show a key's first generation if that began later.
-- Trying to insert its row then raises a serialization error, where going on would make twins.
create or replace function pgsquehub._refuse_unseen_generations(stored_digests text[]) returns void
language plpgsql as $$
declare
    places tid[];
begin
    with tried as (
        insert into pgsquehub.queue_unique_generations (digest, generation, checked_at)
        select digest, 0, clock_timestamp() from unnest(stored_digests) digest where strpos(digest, '#') = 0
        order by digest
        on conflict (digest) do nothing
        returning ctid
    )
    select array_agg(ctid) into places from tried;
    delete from pgsquehub.queue_unique_generations where ctid = any (places);
end $$;

-- Keeps the twins that wait from being reserved until this transaction ends, and wakes their queues then.
-- One that is running is left unlocked, so that it can be acknowledged.
create or replace function pgsquehub._hold_twins(ids bigint[], digests text[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    waiting bigint[];
    has_started boolean;
begin
    loop
        waiting := array(
            select j.id from (select unnest(ids) as id, unnest(digests) as digest) twin
            join pgsquehub.queue_jobs j on j.id = any (array[twin.id])
            where starts_with(j.unique_digest || '#', twin.digest || '#')
                and j.lease_until > clock_timestamp() is not true
        );
        exit when waiting = '{}';
        begin
            select bool_or(lease_until > clock_timestamp()), count(pgsquehub._wake(queue)) into has_started
            from (
                select lease_until, queue from pgsquehub.queue_jobs where id = any (waiting) for key share
            ) held;
            exit when has_started is not true;
            raise sqlstate 'PQ001';
        exception when sqlstate 'PQ001' then
            null; -- One was reserved just before it was locked, and only a rollback lets go of it.
        end;
    end loop;
end $$;

-- Looks at generations once an hour, and deletes those whose keys no job has. Gives how many it saw.
create or replace function pgsquehub._tidy_generations(max_rows integer, now timestamptz) returns integer
language plpgsql as $$
declare
    places constant tid[] := array(
        select ctid from pgsquehub.queue_unique_generations where checked_at < now - interval '1 hour'
        order by checked_at limit max_rows
        for update skip locked
    );
begin
    -- A statement of its own, so that it sees the job of any dispatch that had one of them locked.
    delete from pgsquehub.queue_unique_generations r
    where r.ctid = any (places) and not exists (
        select from pgsquehub.queue_jobs j where j.unique_digest = r.digest || '#' || r.generation::text offset 0
    );
    update pgsquehub.queue_unique_generations set checked_at = now where ctid = any (places);
    return cardinality(places);
end $$;

call pgsquehub._pin_plans('pgsquehub._stored_digests', 'pgsquehub._confirm_generations', 'pgsquehub._hold_twins');

-- Storing new jobs, whose arguments have been checked. _store takes any, and _store_alike is quicker for
-- plain ones.
--
-- A *twin* is a stored job that has a new job's unique key. The new job is then not stored, and gets the
-- twin's id.

-- The time after a delay in seconds, or at a Unix time. A time in the past counts as now, so that a new job
-- never lands behind the workers' cursors.
create or replace function pgsquehub._due_at(delay float8, at float8) returns timestamptz
language sql volatile
return greatest(clock_timestamp() + coalesce(delay, 0) * interval '1 second', to_timestamp(at));

-- Stores plain jobs that differ only in their payloads, of which there is one on each line. Returns their ids
-- as a JSON array.
create or replace function pgsquehub._store_alike(
    job text, payloads text, queue text, priority smallint, delay float8, options json
) returns text
language plpgsql as $$
declare
    due constant timestamptz := pgsquehub._due_at(delay, null);
    dispatched constant timestamptz := case when delay > 0 then clock_timestamp() end;
    notified constant boolean := pgsquehub._wake(queue);
    ids text;
begin
    if strpos(payloads, E'\n') = 0 then -- a third faster than the set-based statement
        insert into pgsquehub.queue_jobs (id, job, payload, queue, priority, due_at, options, dispatched_at)
        values (nextval('pgsquehub.job_ids'), job, payloads::json, queue, priority, due, options, dispatched)
        returning id into ids;
    else
        with stored as (
            insert into pgsquehub.queue_jobs (
                id, job, payload, queue, priority, due_at, options, dispatched_at
            )
            select nextval('pgsquehub.job_ids'), job, line::json, queue, priority, due, options, dispatched
            from string_to_table(payloads, E'\n') line
            returning id
        )
        select string_agg(id::text, ',') into ids from stored;
    end if;
    return '[' || ids || ']';
end $$;

-- Builds the rows of queue_jobs for new jobs. The three arrays run in step, and a job whose id is null is
-- left out. A due job with a limit or a tenant starts out parked, unless it is debounced: its key may be in
-- use.
create or replace function pgsquehub._new_rows(
    jobs pgsquehub._new_job[], ids bigint[], stored_digests text[], now timestamptz
) returns table (
    id bigint, job text, payload json, queue text, priority smallint, due_at timestamptz, options json,
    keep_result float8, unique_key text, unique_digest text, limit_id bigint, limit_rule pgsquehub.limit_rule,
    parked boolean, composition_id text, "position" integer, dispatched_at timestamptz, tags text[],
    keep_payload boolean, retry_of bigint, tenant text, expires_at timestamptz, debounce_digest text,
    max_wait interval
)
language sql stable as $$
    select j.new_id, j.job, j.payload::json, j.queue, j.priority, j.due_at,
        pgsquehub._options_in(j.options)::json, j.keep_result, j."unique", j.digest,
        hashtextextended((j."limit").key, 0), j."limit",
        coalesce((j."limit").key, extras ->> 'tenant') is not null and j.due_at = now
            and extras -> 'debounce' is null,
        j.composition_id, j.position, case when j.due_at > now or extras ? 'debounce' then now end,
        pgsquehub._texts_of(extras -> 'tags'), (extras -> 'keep_payload')::boolean,
        (extras -> 'retry_of')::bigint, coalesce(extras ->> 'tenant', ''),
        coalesce(
            to_timestamp((extras -> 'expires_at')::float8),
            now + (extras -> 'expires_in')::float8 * interval '1 second'
        ),
        extras -> 'debounce' ->> 'key', (extras -> 'debounce' ->> 'max_wait')::float8 * interval '1 second'
    from (
        select *, greatest(
            now + coalesce((extras -> 'debounce' -> 'wait')::float8, delay, 0) * interval '1 second',
            to_timestamp(at)
        ) as due_at
        from (
            select *, pgsquehub._extras_in(options) as extras
            from (select (unnest(jobs)).*, unnest(ids) as new_id, unnest(stored_digests) as digest) given
            where new_id is not null
            offset 0
        ) parsed
    ) j
$$;

-- Inserts the rows from _new_rows, except where a twin has the digest. Returns the ids that it inserted,
-- sorted.
create or replace function pgsquehub._insert_jobs(jobs pgsquehub._new_job[], ids bigint[], stored_digests text[])
returns bigint[]
language plpgsql as $$
declare
    now constant timestamptz := clock_timestamp();
    inserted bigint[];
begin
    with stored as (
        insert into pgsquehub.queue_jobs (
            id, job, payload, queue, priority, due_at, options, keep_result, unique_digest,
            limit_id, limit_rule, parked, composition_id, position,
            dispatched_at, tags, keep_payload, retry_of, tenant, expires_at, debounce_digest
        )
        select id, job, payload, queue, priority, due_at, options, keep_result, unique_digest,
            limit_id, limit_rule, parked, composition_id, position,
            dispatched_at, tags, keep_payload, retry_of, tenant, expires_at, debounce_digest
        from pgsquehub._new_rows(jobs, ids, stored_digests, now)
        -- Producers take keys in one order, so they cannot deadlock.
        order by unique_key collate "C", id
        on conflict (unique_digest) where unique_digest is not null do nothing
        returning id, queue
    )
    select array_agg(id order by id), count(pgsquehub._wake(queue)) into inserted from stored;
    return inserted;
end $$;

-- Tries once to store jobs of which some have unique keys.
--
-- `twin_ids` has each job's twin, as far as that is known. Those jobs are left out, and newly found twins are
-- added. `stored_ids` has each job's own id, or its twin's. It is null if the caller must try again, for one
-- of three reasons:
--
-- * A twin ended before its id could be read.
-- * A key's next generation began meanwhile.
-- * Some twins have `expired`. They will never run, so the caller must end them first.
create or replace function pgsquehub._try_keys(
    jobs pgsquehub._new_job[], ids bigint[], digests text[], inout twin_ids bigint[],
    out stored_ids bigint[], out expired bigint[]
)
language plpgsql as $$
declare
    stored_digests constant text[] := pgsquehub._stored_digests(digests);
    inserted bigint[];
begin
    stored_ids := ids;
    if twin_ids is not null then
        ids := array(
            select case when twin is null then id end
            from (select unnest(ids) as id, unnest(twin_ids) as twin) j
        );
    end if;
    inserted := pgsquehub._insert_jobs(jobs, ids, stored_digests);

    if inserted is distinct from stored_ids then
        select array_agg(id), array_agg(case when pgsquehub._is_among(id, inserted) is not true then id end)
        into stored_ids, twin_ids
        from (
            select coalesce(j.twin, case when pgsquehub._is_among(j.id, inserted) then j.id end, (
                -- A caller's old snapshot can still show an earlier holder.
                select max(id)
                from (select id from pgsquehub.queue_jobs where unique_digest = j.digest offset 0) seen
            )) as id
            from (select unnest(ids) as id, unnest(stored_digests) as digest, unnest(twin_ids) as twin) j
            offset 0
        ) holders;
        expired := pgsquehub._expired_among(twin_ids);
    end if;
    if inserted is not null and not pgsquehub._confirm_generations(ids, stored_digests, inserted)
        or array_position(stored_ids, null) is not null or expired is not null
    then
        stored_ids := null;
    end if;
end $$;

-- Calls _try_keys until it succeeds, and returns each job's own id or its twin's.
create or replace function pgsquehub._store_with_keys(
    jobs pgsquehub._new_job[], ids bigint[], digests text[], hold_twins boolean
) returns bigint[]
language plpgsql as $$
declare
    twin_ids bigint[];
    try record;
begin
    loop
        if cardinality(jobs) = 1 then
            try := pgsquehub._try_keys(jobs, ids, digests, twin_ids);
        else
            -- A try that fails is rolled back. Otherwise the next one would take a key while it holds later
            -- ones, and could deadlock.
            begin
                try := pgsquehub._try_keys(jobs, ids, digests, twin_ids);
                if try.stored_ids is null then
                    raise sqlstate 'PQ001';
                end if;
            exception when sqlstate 'PQ001' then
                null;
            end;
        end if;
        twin_ids := try.twin_ids;
        exit when try.stored_ids is not null;
        if try.expired is not null then
            perform pgsquehub._expire(try.expired);
            twin_ids := null;
        end if;
    end loop;

    if hold_twins and try.stored_ids <> ids then
        perform pgsquehub._hold_twins(twin_ids, digests);
    end if;
    return try.stored_ids;
end $$;

-- Indexes when jobs expire, and when tenants' delayed jobs fall due. It runs with its owner's rights, for
-- roles that may only dispatch. That is safe, since it only indexes times that the jobs have.
create or replace function pgsquehub._note_times(ids bigint[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    with jobs as materialized (
        select id, queue, due_at, expires_at, tenant, parked from pgsquehub.queue_jobs where id = any (ids)
    ), expiries as (
        insert into pgsquehub.queue_expiries (expires_at, job_id)
        select expires_at, id from jobs where expires_at is not null
        on conflict do nothing
    )
    insert into pgsquehub.queue_tenant_delays (queue, due_at, job_id)
    select queue, due_at, id from jobs where tenant <> '' and not parked
    on conflict do nothing;
end $$;

-- Stores any jobs. Returns each job's own id or its twin's, in order.
--
-- With `hold_twins`, a twin cannot start before this transaction ends, so it sees the transaction's other
-- changes. A call that is a transaction of its own has no such changes, and need not hold them.
create or replace function pgsquehub._store(jobs pgsquehub._new_job[], hold_twins boolean default true) returns bigint[]
language plpgsql as $$
declare
    given record;
    stored_ids bigint[];
begin
    select coalesce(array_agg(coalesce(j.id, nextval('pgsquehub.job_ids'))), '{}') as ids,
        array_agg(j."unique") as digests, count((j."limit").key) > 0 as has_limits,
        bool_or(extras ? 'tags') as has_tags, bool_or(extras ? 'debounce') as has_debounce,
        bool_or(
            extras ?| '{expires_in, expires_at}'
            or extras ? 'tenant' and (j.delay > 0 or j.at is not null or extras ? 'debounce')
        ) as has_times
    into given
    from (select *, pgsquehub._extras_in(options) as extras from unnest(jobs) offset 0) j;

    if given.has_debounce then
        stored_ids := pgsquehub._store_debounced(jobs, given.ids, hold_twins);
        given.ids := stored_ids;
    elsif array_remove(given.digests, null) <> '{}' then
        stored_ids := pgsquehub._store_with_keys(jobs, given.ids, given.digests, hold_twins);
    else
        perform pgsquehub._insert_jobs(jobs, given.ids, null);
        stored_ids := given.ids;
    end if;
    if given.has_limits and given.has_debounce is not true then
        perform pgsquehub._note_parked(given.ids);
    end if;
    if given.has_times then
        perform pgsquehub._note_times(given.ids);
    end if;
    if given.has_tags then
        perform pgsquehub._note_tags(given.ids);
    end if;
    return stored_ids;
end $$;

call pgsquehub._pin_plans('pgsquehub._store', 'pgsquehub._note_times');

-- Debouncing. A dispatch takes the place of its key's waiting job, or else becomes that job.
--
-- A job that ends cannot see a dispatch that has yet to commit. So it is the later job that looks, whenever it
-- falls due, whether the earlier one has ended. That one's end only brings the next look forward.

-- The later of a key's jobs that have not ended. One with steps is under way even between its tries, unless it is
-- a manual retry that waits for the earlier one.
create or replace function pgsquehub._latest_debounced(digest text)
returns table (id bigint, is_waiting boolean)
language sql stable as $$
    select j.id, j.token is null and (j.steps > 0 is not true or count(*) over () = 2)
    from pgsquehub.queue_debounces d
    join pgsquehub.queue_jobs j on j.id = any (array[d.job_id, d.earlier_id])
    where d.digest = _latest_debounced.digest
    order by j.id = d.job_id desc limit 1
$$;

create or replace function pgsquehub._waiting_debounced(digests text[]) returns bigint[]
language plpgsql as $$
begin
    return array(
        select distinct j.id from unnest(digests) digest, pgsquehub._latest_debounced(digest) j
        where j.is_waiting order by j.id
    );
end $$;

-- Locks some keys, and then the jobs that wait under them. Gives those jobs' ids, sorted.
-- One that is running is left unlocked, so that it can be acknowledged.
create or replace function pgsquehub._lock_debounced(digests text[]) returns bigint[]
language plpgsql as $$
declare
    waiting bigint[];
begin
    insert into pgsquehub.queue_debounces (digest, checked_at)
    select digest, clock_timestamp() from unnest(digests) digest where digest is not null
    group by digest order by digest collate "C"
    on conflict (digest) do update set checked_at = excluded.checked_at where false;

    loop
        waiting := pgsquehub._waiting_debounced(digests);
        exit when waiting = '{}';
        begin
            perform from pgsquehub.queue_jobs where id = any (waiting) order by id for update;
            exit when waiting = pgsquehub._waiting_debounced(digests);
            raise sqlstate 'PQ001';
        exception when sqlstate 'PQ001' then
            null; -- One was reserved or ended just before it was locked, and only a rollback lets go of it.
        end;
    end loop;
    return waiting;
end $$;

-- Writes each job that has an id in `ids` over the locked, waiting job with that id.
create or replace function pgsquehub._replace_jobs(jobs pgsquehub._new_job[], ids bigint[]) returns void
language plpgsql as $$
declare
    now constant timestamptz := clock_timestamp();
    old record;
begin
    with before as materialized (
        select id, queue, limit_id, parked, tags, expires_at, steps,
            case when attempts = 0 then dispatched_at else now end as first_at
        from pgsquehub.queue_jobs where id = any (ids)
    ), replaced as (
        update pgsquehub.queue_jobs j
        set job = new.job, payload = new.payload, queue = new.queue, priority = new.priority,
            options = new.options, keep_result = new.keep_result, limit_id = new.limit_id,
            limit_rule = new.limit_rule, tags = new.tags, keep_payload = new.keep_payload,
            retry_of = new.retry_of, tenant = new.tenant, expires_at = new.expires_at,
            dispatched_at = before.first_at, due_at = least(new.due_at, before.first_at + new.max_wait),
            parked = false, attempts = 0, errors = null, progress = null, unknown_since = null, lost = null,
            unconfirmed_try = null, postponed = null, steps = case when j.steps = 0 then 0 end
        from pgsquehub._new_rows(jobs, ids, null, now) new join before using (id)
        where j.id = any (array[new.id])
        returning j.queue
    )
    select array_agg((id, limit_id, queue, false)::pgsquehub._departure)
            filter (where parked and limit_id is not null) as departures,
        array_agg((id, tags)::pgsquehub._tagged) filter (where tags is not null) as tagged,
        array_agg((expires_at, id)::pgsquehub.queue_expiries) filter (where expires_at is not null) as expiries,
        array_agg(id) filter (where steps > 0) as with_steps,
        (select count(pgsquehub._wake(queue)) from replaced) as notified
    into old
    from before;

    if old.departures is not null then
        perform pgsquehub._note_departures(old.departures);
    end if;
    if old.tagged is not null then
        perform pgsquehub._drop_tags(old.tagged);
    end if;
    if old.with_steps is not null then
        perform pgsquehub._drop_steps(old.with_steps);
    end if;
    if old.expiries is not null then
        perform pgsquehub._drop_expiries(old.expiries);
    end if;
end $$;

-- Stores jobs of which some are debounced, and gives each one's id. Of those with one key, the last counts.
create or replace function pgsquehub._store_debounced(jobs pgsquehub._new_job[], ids bigint[], hold_twins boolean)
returns bigint[]
language plpgsql as $$
declare
    digests constant text[] := array(
        select pgsquehub._extras_in(options) -> 'debounce' ->> 'key' from unnest(jobs)
    );
    waiting constant bigint[] := pgsquehub._lock_debounced(digests);
    plan record;
    other_ids bigint[];
begin
    with given as (
        select digest, latest.id as latest_id, place,
            case when pgsquehub._is_among(latest.id, waiting) then latest.id end as waiting_id,
            place = max(place) over by_key as is_last,
            max(j.id) over by_key as new_id
        from unnest(digests, ids) with ordinality j (digest, id, place)
        left join pgsquehub._latest_debounced(digest) latest on true
        window by_key as (partition by digest)
    ), recorded as (
        update pgsquehub.queue_debounces d
        set job_id = new_id, earlier_id = latest_id, checked_at = clock_timestamp()
        from given where d.digest = any (array[given.digest]) and is_last and waiting_id is null
    )
    select array_agg(case when digest is not null then coalesce(waiting_id, new_id) end order by place) as ids,
        array_agg(
            case when digest is not null and is_last and waiting_id is null then new_id end order by place
        ) as inserted,
        array_agg(case when is_last then waiting_id end order by place) as replaced
    into plan
    from given;

    if array_remove(plan.inserted, null) <> '{}' then
        perform pgsquehub._insert_jobs(jobs, plan.inserted, null);
    end if;
    if waiting <> '{}' then
        perform pgsquehub._replace_jobs(jobs, plan.replaced);
    end if;
    if array_position(digests, null) is null then
        return plan.ids;
    end if;

    other_ids := pgsquehub._store(
        array(select j from unnest(jobs) j where pgsquehub._extras_in(j.options) -> 'debounce' is null),
        hold_twins
    );
    return array(
        select coalesce(id, other_ids[count(*) filter (where id is null) over (order by place)])
        from unnest(plan.ids) with ordinality listed (id, place)
    );
end $$;

-- Puts off those of some locked, due jobs whose key has an earlier job that has not ended. They look again
-- in a second, or in a minute if that one is not running.
create or replace function pgsquehub._postpone_debounced(ids bigint[], now timestamptz) returns void
language plpgsql as $$
declare
    of_tenants bigint[];
begin
    with moved as (
        update pgsquehub.queue_jobs j
        set due_at = now + case when earlier.token is null then interval '1 minute' else '1 second' end,
            postponed = true
        from pgsquehub.queue_debounces d, pgsquehub.queue_jobs earlier
        where j.id = any (ids) and d.digest = any (array[j.debounce_digest]) and d.job_id - j.id = 0
            and earlier.id = any (array[d.earlier_id])
        returning j.id, j.tenant
    )
    select array_agg(id) filter (where tenant <> '') into of_tenants from moved;
    if of_tenants is not null then
        perform pgsquehub._note_times(of_tenants);
    end if;
end $$;

-- Makes the jobs due that were put off for those that have just ended under these keys.
create or replace function pgsquehub._resume_debounced(digests text[]) returns void
language plpgsql as $$
declare
    resumed record;
begin
    with moved as (
        update pgsquehub.queue_jobs set due_at = clock_timestamp(), postponed = null
        where id = any (array(
            select j.id from pgsquehub.queue_debounces d join pgsquehub.queue_jobs j on j.id = any (array[d.job_id])
            where d.digest = any (digests) and j.postponed and j.due_at - clock_timestamp() > '0'
            for update of j skip locked
        ))
        returning id, queue, tenant
    )
    select array_agg(id) filter (where tenant <> '') as of_tenants, count(pgsquehub._wake(queue)) into resumed
    from moved;
    if resumed.of_tenants is not null then
        perform pgsquehub._note_times(resumed.of_tenants);
    end if;
end $$;

-- Whether a later job with its key waits. It is volatile, so that it sees as much as a row lock has.
create or replace function pgsquehub._is_superseded(job_id bigint, digest text) returns boolean
language plpgsql as $$
begin
    return exists (select from pgsquehub._latest_debounced(digest) where id <> job_id);
end $$;

-- Looks at keys that have had no new job for a minute, and deletes those that have none. Gives how many it saw.
create or replace function pgsquehub._tidy_debounces(max_rows integer, now timestamptz) returns integer
language plpgsql as $$
declare
    places constant tid[] := array(
        select ctid from pgsquehub.queue_debounces where checked_at < now - interval '1 minute'
        order by checked_at limit max_rows
        for update skip locked
    );
begin
    -- A statement of its own, so that it sees the job of any dispatch that had one of them locked.
    delete from pgsquehub.queue_debounces d
    where d.ctid = any (places) and not exists (select from pgsquehub._latest_debounced(d.digest) offset 0);
    update pgsquehub.queue_debounces set checked_at = now where ctid = any (places);
    return cardinality(places);
end $$;

-- The public function dispatch.

-- Checks the options that dispatch and save_schedule share, and returns the job with them set.
create or replace function pgsquehub._with_options(
    new pgsquehub._new_job, unique_key text, limit_key text, concurrency integer, rate integer, per interval,
    tries integer, backoff interval[], timeout interval, tags text[], tenant text, expires interval,
    expires_at timestamptz, debounce_key text, debounce_wait interval, debounce_max_wait interval
) returns pgsquehub._new_job
language plpgsql as $$
begin
    perform
        pgsquehub._require(tries is null or tries > 0, 'tries must be 1 or more'),
        pgsquehub._require(unique_key is distinct from '', 'a unique key must not be empty'),
        pgsquehub._require(
            debounce_key is null or num_nonnulls(unique_key, new.at, nullif(new.delay, 0)) = 0,
            'a debounced job cannot have a unique key, a delay or at'
        );
    new."unique" := pgsquehub._digest_of(unique_key);
    new."limit" := pgsquehub._checked_limit(limit_key, concurrency, rate, per);
    if num_nonnulls(tries, backoff, timeout) > 0 then
        new.options := json_strip_nulls(json_build_object(
            'tries', tries,
            'backoff', (
                select json_agg(pgsquehub._checked_seconds(wait, 'backoff', may_be_zero => true))
                from unnest(backoff) wait where wait is not null
            ),
            'timeout', pgsquehub._checked_seconds(timeout, 'timeout')
        ));
    end if;
    if num_nonnulls(tags, tenant, expires, expires_at, debounce_key, debounce_wait, debounce_max_wait) > 0 then
        new.options := pgsquehub._with_extras(
            new.options,
            pgsquehub._checked_extras(tags, tenant, expires, expires_at) || jsonb_build_object(
                'debounce', pgsquehub._checked_debounce(debounce_key, debounce_wait, debounce_max_wait)
            )
        );
    end if;
    return new;
end $$;

create or replace function pgsquehub.dispatch(
    job text,
    payload anycompatible default '{}'::text, -- json, jsonb or text
    queue text default 'default',
    delay interval default '0',
    priority integer default 0,
    at timestamptz default null,
    unique_key text default null,
    limit_key text default null,
    concurrency integer default null,
    rate integer default null,
    per interval default null,
    tries integer default null,
    backoff interval[] default null,
    timeout interval default null,
    tags text[] default null,
    tenant text default null,
    expires interval default null,
    expires_at timestamptz default null,
    debounce_key text default null,
    debounce_wait interval default null,
    debounce_max_wait interval default null
) returns bigint
language plpgsql as $$
declare
    new pgsquehub._new_job := pgsquehub._checked_job(job, payload::text, queue, priority);
begin
    new.delay := pgsquehub._checked_seconds(delay, 'delay', may_be_zero => true);
    perform
        pgsquehub._require(at is null or coalesce(new.delay, 0) = 0, 'give delay or at, not both'),
        pgsquehub._require(at is null or at < clock_timestamp() + '100 years', 'at is over 100 years away');
    new.at := extract(epoch from at);
    if num_nonnulls(
        unique_key, limit_key, concurrency, rate, per, tries, backoff, timeout, tags, tenant, expires,
        expires_at, debounce_key, debounce_wait, debounce_max_wait
    ) > 0 then
        new := pgsquehub._with_options(
            new, unique_key, limit_key, concurrency, rate, per, tries, backoff, timeout, tags, tenant, expires,
            expires_at, debounce_key, debounce_wait, debounce_max_wait
        );
    end if;
    return (pgsquehub._store(array[new]))[1];
end $$;

comment on function pgsquehub.dispatch is 'Store a job, as part of the current transaction, and give its id.';

-- Expiry. Reserving ends the expired jobs that it meets, and maintenance finds the others in queue_expiries.

-- A job that is running is left alone.
create or replace function pgsquehub._has_expired(expires_at timestamptz, lease_until timestamptz, now timestamptz)
returns boolean
language sql immutable
return expires_at <= now and lease_until > now is not true;

-- Null if there are none. It runs with its owner's rights, as _expire does.
create or replace function pgsquehub._expired_among(ids bigint[]) returns bigint[]
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    now constant timestamptz := clock_timestamp();
begin
    return array_agg(id) from pgsquehub.queue_jobs
    where id = any (ids) and pgsquehub._has_expired(expires_at, lease_until, now);
end $$;

-- Ends those of some jobs that have expired, and gives how many. It runs with its owner's rights, for roles
-- that may only dispatch. That gives nothing away: such a job would never run.
create or replace function pgsquehub._expire(ids bigint[]) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    return cardinality(pgsquehub._settle(array(
        select pgsquehub._outcome_of(id, null, 'expire') from unnest(ids) id order by id
    )));
end $$;

-- Like _expire, but it passes over a job that is locked, or whose composition is.
create or replace function pgsquehub._try_expire(ids bigint[]) returns integer
language plpgsql as $$
begin
    return pgsquehub._expire(array(
        select j.id from pgsquehub.queue_jobs j
        where j.id = any (ids) and (j.composition_id is null or (
            select true from pgsquehub.queue_compositions c where c.id = j.composition_id
            for update skip locked
        ))
        for update skip locked
    ));
exception when others then
    -- A record that cannot be written. One such job must stop neither the rest nor the caller's other work.
    if cardinality(ids) = 1 then
        return 0;
    end if;
    return sum(pgsquehub._try_expire(array[id])) from unnest(ids) id;
end $$;

create or replace function pgsquehub._drop_expiries(expiries pgsquehub.queue_expiries[]) returns void
language plpgsql as $$
begin
    delete from pgsquehub.queue_expiries where ctid = any (array(
        select entry.ctid from unnest(expiries) given, lateral (
            select e.ctid from pgsquehub.queue_expiries e
            where e.expires_at = given.expires_at and e.job_id = given.job_id
            for update skip locked
        ) entry
    ));
end $$;

create or replace function pgsquehub.expire_jobs(max_jobs integer default 1000) returns integer
language plpgsql as $$
declare
    now constant timestamptz := clock_timestamp();
    due record;
begin
    perform pgsquehub._require(max_jobs > 0, 'max_jobs must be 1 or more');
    select array_agg(job_id) filter (where is_current) as ids,
        array_agg((expires_at, job_id)::pgsquehub.queue_expiries) filter (where not is_current) as orphans
    into due
    from (
        select e.expires_at, e.job_id, j.expires_at is not distinct from e.expires_at as is_current
        from pgsquehub.queue_expiries e left join lateral (
            select expires_at, lease_until from pgsquehub.queue_jobs where id = e.job_id offset 0
        ) j on true
        where e.expires_at <= now and j.lease_until > now is not true
        order by e.expires_at limit max_jobs
    ) entries;
    if due.orphans is not null then -- of rows that were deleted or changed by hand
        perform pgsquehub._drop_expiries(due.orphans);
    end if;
    return case when due.ids is null then 0 else pgsquehub._try_expire(due.ids) end;
end $$;

comment on function pgsquehub.expire_jobs is
    'End jobs that have not started by their expiry, as workers do. Gives how many.';

call pgsquehub._pin_plans('pgsquehub._expired_among', 'pgsquehub._expire', 'pgsquehub.expire_jobs');

-- Recording a try in its job's row: when it started, its progress and its error.

create or replace function pgsquehub._try_error(
    attempt integer, error_type text, message text, at timestamptz, started_at timestamptz, worker text
) returns jsonb
language sql stable
return jsonb_build_object(
    'attempt', attempt, 'error_type', coalesce(error_type, ''), 'message', left(coalesce(message, ''), 500),
    'at', at, 'started_at', started_at, 'worker', worker
);

-- Appends an error. A job keeps 20. Beyond that the second is dropped, since the first often names the cause.
create or replace function pgsquehub._with_error(errors jsonb, error jsonb) returns jsonb
language sql immutable
return case when jsonb_array_length(errors) >= 20 then errors - 1 else coalesce(errors, '[]') end || error;

-- When a job really started, if it waited for some seconds in its worker after it was reserved.
create or replace function pgsquehub._after_waiting(reserved_at timestamptz, waited float8) returns timestamptz
language sql stable
return reserved_at + coalesce(waited, 0) * interval '1 second';

-- Writes what the outcomes say of their tries into the jobs' rows, which the caller has locked. That moves
-- the rows. Returns their new places, except for the jobs in `released`, which is sorted.
--
-- An outcome with a refund ends a reservation that was not a try. So the row goes back to the start and the
-- worker of the last real try. If the job fails now, that try is given an error unless it has one already.
create or replace function pgsquehub._note_tries(outcomes pgsquehub._outcome[], released bigint[]) returns tid[]
language plpgsql as $$
declare
    places tid[];
begin
    with noted as (
        update pgsquehub.queue_jobs j
        set attempts = j.attempts - coalesce(o.refund, 0),
            progress = coalesce(o.progress, j.progress),
            keep_payload = case when o.keep_payload then true else j.keep_payload end,
            ahead = case when o.action = 'skip' and o.waited is null then j.ahead end,
            started_at = case
                when o.refund > 0 then (j.errors -> -1 ->> 'started_at')::timestamptz
                else pgsquehub._after_waiting(j.started_at, o.waited)
            end,
            worker = case when o.refund > 0 then j.errors -> -1 ->> 'worker' else j.worker end,
            errors = case
                when o.refund > 0 then case
                    when o.action <> 'fail' or (j.errors -> -1 -> 'attempt')::integer = j.attempts - o.refund
                        then j.errors
                    else pgsquehub._with_error(j.errors, pgsquehub._try_error(
                        j.attempts - o.refund, o.error_type, o.message, clock_timestamp(), null, null
                    ))
                end
                when o.action = 'fail' or o.error_type is not null then
                    pgsquehub._with_error(j.errors, pgsquehub._try_error(
                        j.attempts, o.error_type, o.message, clock_timestamp(),
                        pgsquehub._after_waiting(j.started_at, o.waited), j.worker
                    ))
                else j.errors
            end
        from unnest(outcomes) o
        where j.id = any (array[o.id])
        returning j.ctid, j.id
    )
    select array_agg(ctid) filter (where pgsquehub._is_among(id, released) is not true)
    into places from noted;
    return places;
end $$;

-- Stores when running jobs started, and their progress. It skips locked rows. Returns how many it updated.
create or replace function pgsquehub._report_running(reports json) returns integer
language plpgsql as $$
declare
    stored integer;
begin
    with held as materialized (
        select r.* from json_to_recordset(reports) r (id bigint, token bigint, waited float8, progress jsonb)
        join pgsquehub.queue_jobs j on j.id = any (array[r.id]) and j.token = any (array[r.token])
        for no key update of j skip locked
    )
    update pgsquehub.queue_jobs j
    set started_at = pgsquehub._after_waiting(j.started_at, held.waited),
        ahead = case when held.waited is null then j.ahead end,
        progress = coalesce(held.progress, j.progress)
    from held
    where j.id = any (array[held.id]);
    get diagnostics stored = row_count;
    return stored;
end $$;

-- Whether a job with cancel_requested was cancelled itself, and not through its composition. The function is
-- volatile, so that it sees a cancel that committed while its caller waited for the row's lock.
create or replace function pgsquehub._is_interrupted(id bigint) returns boolean
language plpgsql as $$
begin
    return exists (select from pgsquehub.queue_interrupts where job_id = id);
end $$;

call pgsquehub._pin_plans('pgsquehub._report_running');

-- Ending a job, whether it succeeded, failed, expired or was cancelled. _end deletes its row, adds it to the
-- history and the counts, and frees whatever waited for it. Only _acknowledge and _settle call _end.

-- Stores the failed job, or the result, for each of some jobs that are about to be deleted.
create or replace function pgsquehub._store_records(outcomes pgsquehub._outcome[]) returns void
language plpgsql as $$
begin
    with failed as (
        insert into pgsquehub.queue_failed_jobs (
            id, failed_at, attempts, priority, queue, job, payload, options,
            keep_result, unique_digest, limit_rule, composition_id, error_type, message, traceback,
            dispatched_at, due_at, started_at, worker, tags, errors, progress, keep_payload, retry_of,
            tenant, debounce_digest, steps
        )
        select j.id, clock_timestamp(), j.attempts, j.priority, j.queue, j.job,
            j.payload, j.options, j.keep_result, split_part(j.unique_digest, '#', 1), j.limit_rule,
            j.composition_id, coalesce(o.error_type, ''), coalesce(o.message, ''), coalesce(o.traceback, ''),
            j.dispatched_at, j.due_at, j.started_at, j.worker, j.tags, j.errors, j.progress, j.keep_payload,
            j.retry_of, nullif(j.tenant, ''), j.debounce_digest, j.steps
        from unnest(outcomes) o join pgsquehub.queue_jobs j on j.id = any (array[o.id])
        where o.action = 'fail'
    )
    insert into pgsquehub.queue_results (job_id, expires_at, state, result, message)
    select o.id, pgsquehub._due_at(o.keep_result, null),
        case o.action when 'ack' then 'succeeded' else 'cancelled' end, o.result::json,
        case o.action when 'expire' then 'expired' else o.message end
    from unnest(outcomes) o
    where o.action <> 'fail' and o.keep_result > 0;
end $$;

-- Updates the tags, expiries, limits, keys, steps and compositions of jobs that have just ended. This is not
-- part of _end, because a statement pays for setting up all its parts, even those that plain jobs never run.
create or replace function pgsquehub._after_ending(jobs pgsquehub._ended[]) returns void
language plpgsql as $$
declare
    ended record;
begin
    select array_agg((id, limit_id, queue, holds_slot)::pgsquehub._departure)
            filter (where limit_id is not null and (holds_slot or parked)) as departures,
        array_agg(unique_digest)
            filter (where unique_digest is not null and pgsquehub._ends_generation(id)) as ended_generations,
        array_agg(composition_id) filter (where composition_id is not null) as compositions,
        array_agg(position) filter (where composition_id is not null) as positions,
        array_agg(replace(state, 'expired', 'cancelled')) filter (where composition_id is not null) as states,
        array_agg((expires_at, id)::pgsquehub.queue_expiries) filter (where expires_at is not null) as expiries,
        array_agg(id) filter (where steps is not null and state <> 'failed') as with_steps,
        array_agg(debounce_digest) filter (where debounce_digest is not null) as debounce_digests,
        case when not pgsquehub._keeps_history() then
            array_agg((id, tags)::pgsquehub._tagged) filter (where tags is not null and state <> 'failed')
        end as forgotten
    into ended
    from unnest(jobs);

    if ended.forgotten is not null then
        perform pgsquehub._drop_tags(ended.forgotten);
    end if;
    if ended.expiries is not null then
        perform pgsquehub._drop_expiries(ended.expiries);
    end if;
    if ended.departures is not null then
        perform pgsquehub._note_departures(ended.departures);
    end if;
    if ended.ended_generations is not null then
        perform pgsquehub._begin_generations(ended.ended_generations);
    end if;
    if ended.debounce_digests is not null then
        perform pgsquehub._resume_debounced(ended.debounce_digests);
        perform pgsquehub._supersede_failed(jobs);
    end if;
    if ended.with_steps is not null then
        perform pgsquehub._drop_steps(ended.with_steps);
    end if;
    if ended.compositions is not null then
        perform pgsquehub._advance(ended.compositions, ended.positions, ended.states);
    end if;
end $$;

-- Ends the jobs whose rows are at `places`, and returns their ids. A job has succeeded unless its id is in
-- `failed`, `cancelled` or `expired`. Those arrays are sorted, and so is `tokens`.
--
-- The caller has either locked the rows, or gives `tokens`. Without a lock, a place may have passed to
-- another job, so only a row with one of those tokens is taken.
--
-- `has_members` says that the caller has locked the jobs' compositions. Otherwise members are left alone.
create or replace function pgsquehub._end(
    places tid[], has_members boolean, tokens bigint[] default null,
    failed bigint[] default null, cancelled bigint[] default null, expired bigint[] default null,
    records pgsquehub._outcome[] default null
) returns bigint[]
language plpgsql
-- The server allows 32 kB for each group of like jobs, which is ten times what a group takes. With the usual
-- work_mem, the grouping would spill to disk from 254 groups on.
set work_mem = '256MB'
as $$
declare
    now constant timestamptz := clock_timestamp();
    ended_ids bigint[];
    not_plain pgsquehub._ended[];
    settling text;
begin
    if records is not null then
        perform pgsquehub._store_records(records);
    end if;

    -- Without this flag, the trigger job_deleted would take these for rows that an operator has deleted.
    -- An assignment is quicker than PERFORM, which runs a query.
    settling := set_config('pgsquehub.settling', 'on', true);
    with gone as (
        delete from pgsquehub.queue_jobs
        where ctid = any (places) and (tokens is null or pgsquehub._is_among(token, tokens))
            and (composition_id is null or has_members)
        returning id, dispatched_at, due_at,
            -- A job that was only reserved ahead never started.
            case when ahead and (pgsquehub._is_among(id, cancelled) or pgsquehub._is_among(id, expired))
                then null else started_at
            end as started_at,
            attempts, priority, parked, holds_slot, queue, job, worker, nullif(tenant, '') as tenant,
            case
                when pgsquehub._is_among(id, failed) then 'failed'
                when pgsquehub._is_among(id, cancelled) then 'cancelled'
                when pgsquehub._is_among(id, expired) then 'expired'
                else 'succeeded'
            end as state,
            case when num_nonnulls(tags, errors, progress, keep_payload, retry_of, steps) > 0 then (
                tags, errors, progress, case when keep_payload then payload::text end, retry_of, null, null,
                steps, case when steps > 0 then pgsquehub._step_infos(id, steps) end
            )::pgsquehub._details end as details,
            -- A failed job is in queue_failed_jobs, so it gets no place in the history.
            case when pgsquehub._keeps_history() and pgsquehub._is_among(id, failed) is not true
                then nextval('pgsquehub.history_ordinals')
            end as ordinal,
            limit_id, unique_digest, composition_id, position, expires_at, debounce_digest
    ), alike as (
        select state, queue, job, attempts, priority, worker, composition_id, details,
            count(*) as jobs, min(id) as id, array_agg(id) as ids, array_agg(dispatched_at) as dispatched_ats,
            array_agg(due_at) as due_ats, array_agg(started_at) as started_ats,
            array_agg(tenant) filter (where tenant is not null) as tenants,
            sum(greatest(started_at, due_at) - due_at) as waited,
            max(ordinal) as ordinal
        from gone
        group by pgsquehub._block_start(id), tenant is null,
            state, queue, job, attempts, priority, worker, composition_id, details
    ), remembered as (
        insert into pgsquehub.queue_history (
            ordinal, id, recorded_at, state, queue, job, attempts, priority, worker, composition_id, details,
            dispatched_at, due_at, started_at, ids, dispatched_ats, due_ats, started_ats, tenants
        )
        select ordinal, id, now, state, queue, job, attempts, priority, worker, composition_id, details,
            dispatched_ats[1], due_ats[1], started_ats[1],
            case when jobs > 1 then ids end, case when jobs > 1 then dispatched_ats end,
            case when jobs > 1 then due_ats end, case when jobs > 1 then started_ats end, tenants
        from alike where ordinal is not null
    ), counted as (
        insert into pgsquehub.queue_new_counts (at, queue, job, kind, amount, seconds)
        select now, queue, job, state, sum(jobs::integer), date_part('epoch', sum(waited))
        from alike group by queue, job, state
    )
    select array_agg(id), array_agg((
        id, state, queue, limit_id, holds_slot, parked, unique_digest, debounce_digest, expires_at, composition_id,
        position, (details).tags, (details).step_count
    )::pgsquehub._ended) filter (
        where num_nonnulls(limit_id, debounce_digest, expires_at, composition_id, details) > 0
            or unique_digest is not null and pgsquehub._ends_generation(id)
    )
    into ended_ids, not_plain
    from gone;
    settling := set_config('pgsquehub.settling', 'off', true);

    if not_plain is not null then
        perform pgsquehub._after_ending(not_plain);
    end if;
    return ended_ids;
end $$;

-- Settling: a consumer says how its reservations ended. Nothing changes without the current token.

-- Puts locked jobs back in their queues, as released or suspended. Returns their ids.
create or replace function pgsquehub._release(outcomes pgsquehub._outcome[]) returns bigint[]
language plpgsql as $$
declare
    released record;
begin
    with put_back as (
        update pgsquehub.queue_jobs j
        set token = null,
            lease_until = null,
            worker = null,
            exchange_number = null,
            ahead = null,
            started_at = null,
            dispatched_at = coalesce(j.dispatched_at, case when o.new_due_at is not null then j.due_at end),
            attempts = j.attempts - case when o.suspends then 1 else coalesce(o.refund, 0) end,
            due_at = coalesce(o.new_due_at, j.due_at),
            suspended = o.suspends,
            postponed = null,
            progress = case when o.suspends then coalesce(o.progress, j.progress) else j.progress end,
            holds_slot = false,
            parked = (j.limit_id is not null or j.tenant <> '') and o.new_due_at is null,
            unknown_since = case when o.unknown then coalesce(j.unknown_since, clock_timestamp()) end
        from (
            select *, nullif(action = 'suspend', false) as suspends, case
                when action = 'suspend' then pgsquehub._wake_time(id, waits_for)
                when delay > 0 then pgsquehub._due_at(delay, null)
            end as new_due_at
            from unnest(outcomes)
        ) o
        where j.id = any (array[o.id])
        returning j.id, j.queue, j.limit_id, j.parked, j.tenant, j.due_at < pgsquehub._never() as falls_due
    )
    select array_agg(id) as ids, count(pgsquehub._wake(queue)) filter (where falls_due) as notified,
        array_agg((id, limit_id, queue, true)::pgsquehub._departure)
            filter (where limit_id is not null) as departures,
        array_agg(id) filter (where parked) as parked_ids,
        array_agg(id) filter (where tenant <> '' and not parked and falls_due) as delayed_ids
    into released
    from put_back;

    if released.departures is not null then
        perform pgsquehub._note_departures(released.departures), pgsquehub._note_parked(released.parked_ids);
    end if;
    if released.delayed_ids is not null then
        perform pgsquehub._note_times(released.delayed_ids);
    end if;
    return released.ids;
end $$;

-- Locks the `known` compositions, those that the jobs are members of, and the gathers beneath the jobs. It takes
-- them in the order of their ids, so that callers cannot deadlock. Returns whether there were any.
create or replace function pgsquehub._lock_compositions(job_ids bigint[], known text[] default null) returns boolean
language plpgsql as $$
begin
    if job_ids is not null then
        select known || array_agg(composition_id) filter (where composition_id is not null),
            array_agg(id) filter (where steps > 0)
        into known, job_ids
        from pgsquehub.queue_jobs where id = any (job_ids);
    end if;
    if job_ids is not null then
        known := known || pgsquehub._gathers_beneath(job_ids);
    end if;
    if coalesce(known, '{}') = '{}' then
        return false;
    end if;
    perform from pgsquehub.queue_compositions where id = any (known) order by id for update;
    return true;
end $$;

-- Settles any outcomes, and returns the ids of those that it accepted. It takes three steps:
--
-- 1. It locks the jobs whose outcomes are valid.
-- 2. It decides each job's action. A job that has been cancelled or superseded is skipped, and not put back.
-- 3. It sorts the jobs by what has to be written for them, and makes one call for each kind.
--
-- A caller that has already called _lock_compositions passes its answer as `has_members`.
create or replace function pgsquehub._settle(outcomes pgsquehub._outcome[], has_members boolean default null)
returns bigint[]
language plpgsql as $$
declare
    accepted record;
    settled bigint[] := '{}';
begin
    if has_members is null then
        has_members := pgsquehub._lock_compositions(array(select o.id from unnest(outcomes) o));
    end if;

    with locked as (
        select j.ctid, o.id, o as outcome, j.cancel_requested, j.keep_result, j.debounce_digest,
            j.steps, j.composition_id
        from unnest(outcomes) o join pgsquehub.queue_jobs j on j.id = any (array[o.id])
        where case o.action
            when 'cancel' then j.token is null or j.lease_until <= clock_timestamp()
            when 'expire' then pgsquehub._has_expired(j.expires_at, j.lease_until, clock_timestamp())
            else j.token = o.token
        end
        for update of j
    ), decided as materialized (
        select distinct on (id) *, case
            when (outcome).action = 'release' and debounce_digest is not null and steps > 0 is not true
                and pgsquehub._is_superseded(id, debounce_digest) then 'skip'
            when not cancel_requested then replace((outcome).action, 'suspend', 'release')
            when (outcome).action in ('release', 'suspend', 'expire') then 'skip'
            when (outcome).action = 'fail' and pgsquehub._is_interrupted(id) then 'skip'
            else (outcome).action
        end as action
        from locked order by id
    )
    select array_agg(outcome) filter (where action = 'release') as releases,
        array_agg(id) filter (where action = 'release') as released,
        array_agg(outcome) filter (where has_try_details) as with_try_details,
        array_agg(ctid) filter (where action <> 'release' and not has_try_details) as places,
        array_agg(id) filter (where action = 'fail') as failed,
        array_agg(id) filter (where action in ('skip', 'cancel')) as cancelled,
        array_agg(id) filter (where action = 'expire') as expired,
        array_agg(case
            when action in ('ack', 'fail') then outcome
            else pgsquehub._outcome_of(id, null, action, keep_result => keep_result)
        end) filter (where case action
            when 'fail' then true
            when 'release' then false
            when 'ack' then (outcome).keep_result > 0
            else keep_result > 0
        end) as records,
        array_agg(outcome) filter (
            where action = 'ack' and composition_id is not null
                and num_nonnulls((outcome).result, (outcome).message) > 0
        ) as members_results
    into accepted
    from (
        select *, case action
            when 'release' then (outcome).action = 'release' and coalesce((outcome).refund, 0) = 0
                and num_nonnulls((outcome).error_type, (outcome).progress) > 0
            else (outcome).action in ('fail', 'release')
                or num_nonnulls((outcome).refund, (outcome).progress, (outcome).waited) > 0
                or (outcome).keep_payload is true
        end as has_try_details
        from decided
    ) sorted;

    if accepted.with_try_details is not null then
        accepted.places := accepted.places || pgsquehub._note_tries(accepted.with_try_details, accepted.released);
    end if;
    if accepted.members_results is not null then
        perform pgsquehub._keep_for_parents(accepted.members_results);
    end if;
    if accepted.releases is not null then
        settled := pgsquehub._release(accepted.releases);
    end if;
    if accepted.places is not null then
        settled := settled || pgsquehub._end(
            accepted.places, has_members,
            failed => accepted.failed, cancelled => accepted.cancelled, expired => accepted.expired,
            records => accepted.records
        );
    end if;
    return settled;
end $$;

-- Settles jobs that succeeded and keep no result, more quickly than _settle. `tokens` is sorted. Returns the
-- ids whose tokens were stale.
--
-- Most rows are still at the places where they were reserved, so they need no index lookup.
create or replace function pgsquehub._acknowledge(ids bigint[], places tid[], tokens bigint[], has_members boolean)
returns bigint[]
language plpgsql as $$
declare
    settled bigint[] := pgsquehub._end(places, has_members, tokens);
begin
    if cardinality(settled) = cardinality(ids) then
        return null;
    end if;
    -- Renewing, confirming or cancelling moves a row, so look for the rest by their ids.
    settled := settled || pgsquehub._end(array(
        select ctid from pgsquehub.queue_jobs where id = any (ids) and pgsquehub._is_among(token, tokens)
        for update
    ), has_members);
    return array(select unnest(ids) except all select unnest(settled));
end $$;

call pgsquehub._pin_plans('pgsquehub._settle');

-- Reservations that are held: confirming them, renewing them, and what follows when their worker is gone.
-- None of these functions waits for a row that someone else has locked.

-- Confirms that jobs which were reserved ahead are about to start, by clearing `ahead`. Returns the ids of
-- those that must not start: their tokens are stale, they are cancelled, or someone else has them locked.
create or replace function pgsquehub._confirm(ids bigint[], tokens bigint[]) returns bigint[]
language plpgsql as $$
declare
    confirmed bigint[];
begin
    with cleared as (
        update pgsquehub.queue_jobs set ahead = null
        where id = any (array(
            select j.id from unnest(ids, tokens) held (id, token)
            join pgsquehub.queue_jobs j on j.id = any (array[held.id]) and j.token = any (array[held.token])
            where not j.cancel_requested
            for no key update of j skip locked
        ))
        returning id
    )
    select array_agg(id) into confirmed from cleared;
    if cardinality(confirmed) = cardinality(ids) then
        return null;
    end if;
    return array(select unnest(ids) except all select unnest(confirmed));
end $$;

-- Extends the leases, unless `lease` is null. Either way it says which reservations are `lost`, which jobs'
-- compositions are `cancelled`, and which jobs are themselves `interrupted`. No extended lease ends
-- before `lease_until`, in seconds since the epoch.
create or replace function pgsquehub._renew(
    ids bigint[], tokens bigint[], lease float8,
    out lost bigint[], out cancelled bigint[], out interrupted bigint[], out lease_until float8
)
language plpgsql as $$
begin
    if lease is not null then
        _renew.lease_until := date_part('epoch', clock_timestamp()) + lease;
        update pgsquehub.queue_jobs
        set lease_until = pgsquehub._due_at(lease, null)
        where id = any (array(
            select j.id from unnest(ids, tokens) held (id, token)
            join pgsquehub.queue_jobs j on j.id = any (array[held.id]) and j.token = any (array[held.token])
            for no key update of j skip locked
        ));
    end if;

    select coalesce(array_agg(held.id) filter (where j.id is null), '{}'),
        coalesce(array_agg(held.id) filter (where j.cancel_requested and (
            select c.state = 'cancelling' from pgsquehub.queue_compositions c where c.id = j.composition_id
        )), '{}'),
        coalesce(
            array_agg(held.id) filter (where j.cancel_requested and pgsquehub._is_interrupted(j.id)), '{}'
        )
    into _renew.lost, cancelled, interrupted
    from unnest(ids, tokens) held (id, token)
    left join pgsquehub.queue_jobs j on j.id = any (array[held.id]) and j.token = any (array[held.token]);
end $$;

-- Whether a call may recover jobs whose leases have expired. A worker gives a time before its own leases end, in
-- seconds since the epoch, so that a call that arrives late does not take the jobs that it is still running.
create or replace function pgsquehub._may_recover(recover_until float8) returns boolean
language sql
return date_part('epoch', clock_timestamp()) >= recover_until is not true;

-- Records that the tries of some locked jobs ended with expired leases. Returns the new places of their rows.
--
-- A job that has been lost before starts only once it is confirmed. So if it is still `ahead`, it has not
-- run, and gets its try back. At a job's first loss, the same holds only if that was its last try. Only a
-- worker knows how many tries a job has, so `unconfirmed_try` leaves that decision to the next worker.
create or replace function pgsquehub._count_lost(ids bigint[]) returns tid[]
language plpgsql as $$
declare
    places tid[];
begin
    with counted as (
        update pgsquehub.queue_jobs
        set attempts = attempts - ((ahead and lost > 0) is true)::integer,
            lost = case when ahead and lost > 0 then lost else coalesce(lost, 0) + 1 end,
            unconfirmed_try = case when ahead and lost is null then attempts else unconfirmed_try end,
            errors = case when ahead and lost > 0 then errors else pgsquehub._with_error(
                errors, pgsquehub._try_error(
                    attempts, 'WorkerLost', 'worker lost: it died or froze during this try',
                    clock_timestamp(), case when ahead is not true then started_at end, worker
                )
            ) end
        where id = any (ids)
        returning ctid
    )
    select array_agg(ctid) into places from counted;
    return places;
end $$;

-- Returns the ids of the jobs that a worker holds.
--
-- No index has the worker, since reserving must be a HOT update. But jobs are reserved from the front of each
-- priority. So this scans from there, until it has passed 10,000 unreserved jobs in a row.
create or replace function pgsquehub._held_by(holder text, queues text[]) returns bigint[]
language plpgsql as $$
declare
    now constant timestamptz := clock_timestamp();
    ids bigint[] := array(
        select id from pgsquehub.queue_jobs where holds_slot and worker = holder order by limit_id
    );
    level record;
    job record;
    passed integer;
begin
    for level in
        select name, priority from unnest(queues) name, pgsquehub._priorities(name) priority
    loop
        passed := 0;
        for job in
            select j.id, j.token, j.worker from pgsquehub.queue_jobs j
            where not j.parked and j.queue = level.name and j.priority = level.priority and j.due_at <= now
            order by j.due_at, j.id
        loop
            if job.worker = holder then
                ids := ids || job.id;
            end if;
            passed := case when job.token is null then passed + 1 else 0 end;
            exit when passed = 10000;
        end loop;
    end loop;
    return ids;
end $$;

-- Releases the jobs that one exchange reserved, for a worker that never read its reply. Returns how many.
create or replace function pgsquehub._undo_exchange(holder text, number integer, queues text[]) returns integer
language plpgsql as $$
declare
    ids constant bigint[] := pgsquehub._held_by(holder, queues);
begin
    return cardinality(pgsquehub._settle(array(
        select pgsquehub._outcome_of(id, token, 'release', refund => 1) from pgsquehub.queue_jobs
        where id = any (ids) and worker = holder and exchange_number = number
    )));
end $$;

-- Ends the leases of a worker that is known to be dead. Returns how many it ended.
create or replace function pgsquehub._expire_worker(holder text, queues text[]) returns bigint
language plpgsql as $$
declare
    ids constant bigint[] := pgsquehub._held_by(holder, queues);
    expired bigint;
begin
    delete from pgsquehub.queue_workers where id = holder;
    with ended as (
        update pgsquehub.queue_jobs set lease_until = clock_timestamp()
        where id = any (array(
            select id from pgsquehub.queue_jobs where id = any (ids) and worker = holder
            for no key update skip locked
        ))
        returning queue
    )
    select count(pgsquehub._wake(queue)) into expired from ended;
    return expired;
end $$;

-- Ends a cancelled job whose lease has expired. Returns false if that has to wait for a later call.
create or replace function pgsquehub._collect_cancelled(composition text, job_id bigint) returns boolean
language plpgsql as $$
begin
    perform from pgsquehub.queue_compositions where id = composition for update nowait;
    perform from pgsquehub.queue_jobs where id = job_id for update nowait;
    return pgsquehub._settle(array[pgsquehub._outcome_of(job_id, null, 'cancel')]) <> '{}';
exception when others then
    -- The job is locked, or its record cannot be written. That must not stop the caller's other work.
    return false;
end $$;

-- Frees the jobs with expired leases that hold others up: cancelled jobs, and those with a limit's slot.
-- Returns how many. Reserving does that too, but a queue may be paused or have no worker. So every worker
-- calls this.
create or replace function pgsquehub._collect_expired(max_jobs integer) returns integer
language plpgsql as $$
declare
    now constant timestamptz := clock_timestamp();
    collected integer;
    holders bigint[];
begin
    select count(*) filter (where pgsquehub._collect_cancelled(composition_id, id)) into collected
    from (
        select j.composition_id, j.id from pgsquehub.queue_compositions c
        join pgsquehub.queue_composition_items i on i.composition_id = any (array[c.id])
        join pgsquehub.queue_jobs j on j.id = any (array[i.job_id])
        where c.state = 'cancelling' and i.state = 'started' and j.lease_until <= now
        union
        select j.composition_id, j.id from pgsquehub.queue_interrupts i
        join pgsquehub.queue_jobs j on j.id = any (array[i.job_id])
        where j.cancel_requested and j.lease_until <= now
        limit max_jobs
    ) cancelled;

    holders := array(
        select id from pgsquehub.queue_jobs where holds_slot and lease_until <= now and not cancel_requested
        order by limit_id limit max_jobs - collected
        for update skip locked
    );
    if holders <> '{}' then
        perform pgsquehub._count_lost(holders);
        -- This ends a job only if a later one waits for its debounce key. Members have no such keys, so no
        -- composition needs locking.
        perform pgsquehub._settle(has_members => false, outcomes => array(
            select pgsquehub._outcome_of(id, token, 'release') from pgsquehub.queue_jobs where id = any (holders)
        ));
    end if;
    return collected + cardinality(holders);
end $$;

call pgsquehub._pin_plans(
    'pgsquehub._renew', 'pgsquehub._undo_exchange', 'pgsquehub._expire_worker', 'pgsquehub._collect_expired'
);

-- Parking: what becomes of the due jobs in a queue's line that cannot simply be reserved.

-- Moves those of some locked, due jobs that have a limit or a tenant to their lines, unless they must wait for
-- an earlier job with their debounce key. The cursor learns of those lines.
create or replace function pgsquehub._park(
    inout cursor pgsquehub._cursor, ids bigint[], now timestamptz, out jobs integer
)
language plpgsql as $$
declare
    moved record;
begin
    perform pgsquehub._postpone_debounced(ids, now);
    with parking as (
        update pgsquehub.queue_jobs set parked = true
        where id = any (ids) and token is null and due_at <= now and (limit_id is not null or tenant <> '')
        returning id, limit_id, priority, tenant, due_at
    )
    select count(*) as jobs, array_agg(id) filter (where limit_id is not null) as limited,
        array_agg((priority, tenant, due_at, id)::pgsquehub._position) filter (where limit_id is null) as heads
    into moved
    from parking;

    jobs := moved.jobs;
    cursor.has_parked := cursor.has_parked or jobs > 0;
    if moved.limited is not null then
        perform pgsquehub._note_parked(moved.limited);
        cursor.has_limits := true;
    end if;
    if moved.heads is not null then
        cursor.tenant_heads := pgsquehub._merge_heads(cursor.tenant_heads || moved.heads);
    end if;
end $$;

-- Locks the jobs to park among the next thousand in line, for when a crowd falls due together.
create or replace function pgsquehub._lock_next_to_park(queue text, priority smallint, from_due timestamptz, now timestamptz)
returns bigint[]
language plpgsql as $$
begin
    return array(
        select id from pgsquehub.queue_jobs
        where ctid = any (array(
            select j.ctid from pgsquehub.queue_jobs j
            where not j.parked and j.queue = _lock_next_to_park.queue and j.priority = _lock_next_to_park.priority
                and j.due_at between from_due and now
            order by j.due_at, j.id limit 1000
        )) and (limit_id is not null or tenant <> '') and token is null and due_at <= now
        for update skip locked
    );
end $$;

-- Parks tenants' delayed jobs that have fallen due. Any that it passes over is found in the queue's line.
create or replace function pgsquehub._park_delayed(cursor pgsquehub._cursor, now timestamptz) returns pgsquehub._cursor
language plpgsql as $$
declare
    ids bigint[];
begin
    with gone as (
        delete from pgsquehub.queue_tenant_delays where ctid = any (array(
            select ctid from pgsquehub.queue_tenant_delays where queue = cursor.queue and due_at <= now
            order by due_at limit 5000
            for update skip locked
        ))
        returning job_id
    )
    select array_agg(job_id) into ids from gone;
    ids := array(
        select id from pgsquehub.queue_jobs
        where id = any (ids)
            and (queue = cursor.queue and not parked and token is null and due_at <= now) is true
        for update skip locked
    );
    return (pgsquehub._park(cursor, ids, now)).cursor;
end $$;

-- Deletes the entries that no sweep has, as in a queue with no consumer or no jobs left. Gives how many.
create or replace function pgsquehub._tidy_tenant_delays(max_rows integer, now timestamptz) returns integer
language plpgsql as $$
declare
    queue_name text collate "C" := '';
    places tid[] := '{}';
begin
    while cardinality(places) < max_rows loop
        select d.queue into queue_name from pgsquehub.queue_tenant_delays d where d.queue > queue_name
        order by d.queue limit 1;
        exit when not found;
        places := places || array(
            select ctid from pgsquehub.queue_tenant_delays
            where queue = queue_name and due_at < now - interval '24 hours'
            order by due_at limit max_rows - cardinality(places)
            for update skip locked
        );
    end loop;
    delete from pgsquehub.queue_tenant_delays where ctid = any (places);
    return cardinality(places);
end $$;

-- Deals with locked jobs from the line that are not plain. It ends those that have expired, or are cancelled
-- and have lost their leases. It parks those that it can. It gives the rest, which may be reserved.
create or replace function pgsquehub._park_or_recover(
    inout cursor pgsquehub._cursor, ids bigint[], now timestamptz, out places tid[], out parked_any boolean
)
language plpgsql as $$
declare
    expired constant bigint[] := array(
        select id from pgsquehub.queue_jobs where id = any (ids) and expires_at <= now
    );
    parking record;
    job record;
    opens_at timestamptz;
begin
    if expired <> '{}' then
        perform pgsquehub._try_expire(expired);
    end if;
    parking := pgsquehub._park(cursor, ids, now);
    cursor := parking.cursor;
    parked_any := parking.jobs > 0;

    places := '{}';
    for job in
        select j.ctid, j.id, j.cancel_requested, j.composition_id, j.limit_id, j.limit_rule
        from pgsquehub.queue_jobs j
        where j.id = any (ids)
            and (not j.parked and j.due_at <= now and j.expires_at <= now is not true) is true
        order by j.due_at, j.id
    loop
        if job.cancel_requested then
            perform pgsquehub._collect_cancelled(job.composition_id, job.id);
            continue;
        end if;
        -- It lost its lease and still has its concurrency slot, but running it again is another start.
        if (job.limit_rule).rate is not null then
            continue when not pgsquehub._try_lock_limit(job.limit_id);
            select moves_at into opens_at
            from pgsquehub._rate_window_of(job.limit_id, job.limit_rule, now) where room <= 0;
            if found then
                update pgsquehub.queue_jobs
                set due_at = opens_at, dispatched_at = coalesce(dispatched_at, due_at)
                where id = job.id;
                continue;
            end if;
            perform pgsquehub._count_starts(array[job.id]);
        end if;
        places := places || job.ctid;
    end loop;
end $$;

-- Ends those of some parked jobs that have expired, and then says when to look for more. Gives the others.
create or replace function pgsquehub._end_expired(
    inout places tid[], now timestamptz, out has_tenants boolean, out bytes bigint, out retry_at timestamptz
)
language plpgsql as $$
declare
    expired bigint[];
begin
    select array_agg(id) filter (where expires_at <= now),
        coalesce(array_agg(ctid) filter (where expires_at <= now is not true), '{}'),
        bool_or(tenant <> ''), sum(pgsquehub._payload_bytes(payload))
    into expired, places, has_tenants, bytes
    from pgsquehub.queue_jobs where ctid = any (places);
    if expired is not null then
        retry_at := case when pgsquehub._try_expire(expired) > 0 then now else now + interval '10 ms' end;
    end if;
end $$;

-- Whose turn was last. sql/tables/12_tenants.sql has a tour of tenants.
--
-- Turns are kept for a whole queue, and also within the line of each limit that several tenants share.
-- `line_id` is that limit's id, or 0 for the whole queue.

create or replace function pgsquehub._last_turn(queue text, line_id bigint, priority smallint)
returns table (tenant text, written_at timestamptz)
language sql stable as $$
    select t.tenant, t.written_at from pgsquehub.queue_turns t
    where t.queue = _last_turn.queue and t.limit_id = line_id and t.priority = _last_turn.priority
    order by t.written_at desc limit 1
$$;

-- Records the tenant whose turn was last.
create or replace function pgsquehub._record_turn(queue_name text, line_id bigint, at_priority smallint, last_tenant text)
returns void
language plpgsql as $$
declare
    before record;
begin
    select * into before from pgsquehub._last_turn(queue_name, line_id, at_priority);
    if last_tenant = before.tenant then
        return;
    end if;
    with replaced as (
        delete from pgsquehub.queue_turns where ctid = any (array(
            select ctid from pgsquehub.queue_turns
            where queue = queue_name and limit_id = line_id and priority = at_priority
                -- Calls that overlapped have each left a row. Anything older is left for _tidy_turns.
                and written_at >= before.written_at - interval '20 ms'
            order by written_at
            for update skip locked
        ))
    )
    insert into pgsquehub.queue_turns (queue, limit_id, priority, written_at, tenant)
    values (
        queue_name, line_id, at_priority, greatest(clock_timestamp(), before.written_at + '1 microsecond'),
        last_tenant
    )
    on conflict do nothing;
end $$;

-- Deletes the turns that are a week old, and gives how many.
create or replace function pgsquehub._tidy_turns(max_rows integer, now timestamptz) returns integer
language plpgsql as $$
declare
    deleted integer;
begin
    delete from pgsquehub.queue_turns where ctid = any (array(
        select ctid from pgsquehub.queue_turns where written_at < now - interval '168 hours'
        order by written_at limit max_rows
        for update skip locked
    ));
    get diagnostics deleted = row_count;
    return deleted;
end $$;

-- Locking the parked jobs whose turns come next, at one priority of one line.
--
-- `line_id` is a limit's id, or 0 for the jobs that have no limit. `taken` is the sorted ids of the jobs under
-- limits that this reservation has picked already. They are still parked, and must not be picked twice.
--
-- _lock_round_robin is for a caller that knows the tenants, and _lock_of_any_tenants for one that does not. Each
-- gives the `places` of the jobs' rows and their `ids`, both in the order of their turns, and the tenant of the
-- last job.

-- The lowest name that sorts after a tenant's. After null, that is the name of the jobs with no tenant.
create or replace function pgsquehub._name_after(tenant text) returns text
language sql immutable
return coalesce(tenant || E'\x01', '');

-- A name that sorts after every tenant's.
create or replace function pgsquehub._after_all_tenants() returns text
language sql immutable
return repeat(chr(1114111), 129);

-- Locks `wanted` jobs of the tenants whose `heads` are given in the order of their turns. The heads come back
-- in the order of the names, each moved up to its tenant's first job. Those with no job may be left out.
--
-- A pass shares out what is still wanted among the tenants. If some had less than their share, the next pass
-- shares out the rest among those that had enough.
create or replace function pgsquehub._lock_round_robin(
    queue_name text, line_id bigint, inout heads pgsquehub._position[], wanted integer, taken bigint[],
    out places tid[], out ids bigint[], out last_tenant text
)
language plpgsql as $$
declare
    remaining pgsquehub._position[] := heads; -- of the tenants that may have more jobs
    missing integer := wanted;
    pass record;
begin
    places := '{}';
    while missing > 0 and remaining <> '{}' loop
        with shares as (
            -- Where the jobs do not divide evenly, the tenants whose turns come first get one more.
            select *, missing / cardinality(remaining) + (turn <= missing % cardinality(remaining))::integer as share
            from unnest(remaining) with ordinality head (priority, tenant, due_at, id, turn)
        ), served as materialized (
            select * from shares s, lateral (
                select array_agg(j.ctid) as found_places, array_agg(j.id) as found_ids, count(*) as jobs,
                    min(j.due_at) as first_due, max(j.due_at) as last_due
                from (
                    select ctid, id, due_at from pgsquehub.queue_jobs j
                    where j.parked and j.queue = queue_name and coalesce(j.limit_id, 0) = line_id
                        and j.priority = s.priority and j.tenant = s.tenant
                        and (j.due_at, j.id) >= (s.due_at, s.id)
                        and pgsquehub._is_among(j.id, taken) is not true
                    order by j.due_at, j.id limit s.share
                    for update skip locked
                ) j
            ) locked
        )
        select * into pass from (
            select array_agg(place) as places, array_agg(id) as ids from (
                select unnest(found_places) as place, unnest(found_ids) as id,
                    generate_series(1, jobs) as round, turn
                from served order by round, turn
            ) in_turn
        ) jobs, (
            -- The last job is that of the last tenant among those that gave the most.
            select (max(array[jobs, turn]) filter (where jobs > 0))[2] as last_turn,
                array_agg(
                    (priority, tenant, coalesce(first_due, due_at), coalesce(found_ids[1], id))
                        ::pgsquehub._position
                    order by tenant
                ) filter (where missing = wanted) as heads,
                -- Those that got one job fewer than others come first in the next pass.
                array_agg(
                    (priority, tenant, coalesce(last_due, due_at), coalesce(found_ids[jobs] + 1, id))
                        ::pgsquehub._position
                    order by share, turn
                ) filter (where jobs = share) as remaining
            from served
        ) tenants;
        places := places || pass.places;
        ids := ids || pass.ids;
        last_tenant := coalesce(remaining[pass.last_turn].tenant, last_tenant);
        heads := coalesce(pass.heads, heads);
        remaining := pass.remaining;
        missing := wanted - cardinality(places);
    end loop;
end $$;

-- Locks the `wanted` jobs whose turns come next, and looks for their tenants itself.
--
-- One index lookup both finds the next tenant and locks its first job. In a call for 16 jobs, that takes nearly a
-- tenth less of the server's time than locking them afterwards. If there are fewer tenants than jobs are wanted,
-- later rounds go on behind those first jobs.
create or replace function pgsquehub._lock_of_any_tenants(
    queue_name text, line_id bigint, at_priority smallint, wanted integer, taken bigint[],
    out places tid[], out ids bigint[], out last_tenant text
)
language plpgsql as $$
declare
    last constant text := (select tenant from pgsquehub._last_turn(queue_name, line_id, at_priority));
    heads pgsquehub._position[]; -- just behind the jobs of the first round
    later record;
begin
    select coalesce(array_agg(place), '{}'), array_agg(id),
        array_agg((at_priority, tenant, due_at, id + 1)::pgsquehub._position)
    into places, ids, heads
    from (
        -- First come the tenants after the last one, and then those from the start up to it.
        select firsts.* from (
            values (last, pgsquehub._after_all_tenants()), (null, last || E'\x01')
        ) names (after, before), lateral (
            with recursive jobs (place, tenant, due_at, id) as (
                select null::tid, after collate "C", null::timestamptz, null::bigint
                union all
                select following.* from jobs previous, lateral (
                    select j.ctid, j.tenant, j.due_at, j.id from pgsquehub.queue_jobs j
                    where j.parked and j.queue = queue_name and coalesce(j.limit_id, 0) = line_id
                        and j.priority = at_priority and j.tenant >= pgsquehub._name_after(previous.tenant)
                        and pgsquehub._is_among(j.id, taken) is not true
                    order by j.tenant, j.due_at, j.id limit 1
                    for update skip locked
                ) following
                -- An index lookup tests each of its conditions on a whole page of entries. With this one, it
                -- takes a fifth longer.
                where following.tenant < before
            )
            select * from jobs where id is not null
        ) firsts
        limit wanted
    ) first_round;
    last_tenant := heads[cardinality(heads)].tenant;

    if cardinality(ids) < wanted then
        later := pgsquehub._lock_round_robin(queue_name, line_id, heads, wanted - cardinality(ids), taken);
        places := places || later.places;
        ids := ids || later.ids;
        last_tenant := coalesce(later.last_tenant, last_tenant);
    end if;
end $$;

-- Picking the jobs that have a tenant and no limit.
--
-- Finished jobs leave dead index entries in front of their tenant's other jobs. With a few tenants, each would
-- soon have many such entries to step over. So a cursor's `tenant_heads` remembers every tenant's head. With
-- many tenants each has few dead entries, and the cursor has only an entry with no tenant for that priority.
-- The entries are sorted by priority, highest first, and then by name.

-- The most tenants at one priority whose heads a cursor remembers.
create or replace function pgsquehub._max_heads() returns integer
language sql immutable
return 32;

-- The head of each tenant whose name lies between `after` and `before`, in the order of the names.
-- Unlike _lock_of_any_tenants, it never steps over the dead entries of the tenant named `before`.
create or replace function pgsquehub._tenant_heads(queue text, priority smallint, after text, before text)
returns setof pgsquehub._position
language sql stable as $$
    with recursive heads as (
        select after collate "C" as tenant, null::timestamptz as due_at, null::bigint as id
        union all
        select following.* from heads previous, lateral (
            select j.tenant, j.due_at, j.id from pgsquehub.queue_jobs j
            where j.parked and j.queue = _tenant_heads.queue and coalesce(j.limit_id, 0) = 0
                and j.priority = _tenant_heads.priority
                and j.tenant >= pgsquehub._name_after(previous.tenant) and j.tenant < before
            order by j.tenant, j.due_at, j.id limit 1
        ) following
    )
    select priority, tenant, due_at, id from heads where id is not null
$$;

-- Makes a cursor's `tenant_heads` out of some positions, by keeping the first for each priority and tenant.
create or replace function pgsquehub._merge_heads(positions pgsquehub._position[]) returns pgsquehub._position[]
language plpgsql immutable as $$
begin
    return array(
        select kept from (
            select priority, array_agg(head order by tenant) as heads,
                bool_or(tenant is null) or count(*) > pgsquehub._max_heads() as has_too_many
            from (
                select distinct on (p.priority, p.tenant) p.priority, p.tenant, p as head
                from unnest(positions) p order by p.priority, p.tenant, p.due_at, p.id
            ) firsts
            group by priority order by priority desc
        ) priorities, unnest(case
            when has_too_many then array[(priority, null, null, null)::pgsquehub._position]
            else heads
        end) kept
    );
end $$;

-- Finds a cursor's `tenant_heads` from the very front of the index. Gives null if no tenant has a job there.
create or replace function pgsquehub._sweep_tenants(queue_name text, max_priorities integer)
returns pgsquehub._position[]
language plpgsql as $$
begin
    return nullif(pgsquehub._merge_heads(array(
        with recursive priorities as (
            select 32768 as priority -- above all real ones
            union all
            select following.* from priorities previous, lateral (
                select j.priority::integer from pgsquehub.queue_jobs j
                where j.parked and j.queue = queue_name and coalesce(j.limit_id, 0) = 0
                    and j.priority < previous.priority
                order by j.priority desc, j.tenant limit 1
            ) following
        )
        select firsts.head
        from (select priority from priorities offset 1 limit max_priorities) highest, lateral (
            select h as head
            from pgsquehub._tenant_heads(
                queue_name, highest.priority::smallint, null, pgsquehub._after_all_tenants()
            ) h
            limit pgsquehub._max_heads() + 1
        ) firsts
    )), '{}');
end $$;

-- Adds to a cursor the tenants that it does not have, by looking in the gaps between the names that it has.
create or replace function pgsquehub._add_new_tenants(cursor pgsquehub._cursor) returns pgsquehub._cursor
language plpgsql as $$
declare
    began constant timestamptz := clock_timestamp();
    pages_before constant bigint := pg_stat_get_xact_blocks_fetched('pgsquehub.queue_jobs_parked'::regclass);
    known constant pgsquehub._position[] := (cursor).tenant_heads;
    new_heads pgsquehub._position[];
begin
    new_heads := array(
        -- There is a gap after each name, and one before the first name of each priority.
        with gaps as (
            select known[n].priority, known[n].tenant as after, case
                when known[n + 1].priority = known[n].priority then known[n + 1].tenant
                else pgsquehub._after_all_tenants()
            end as before
            from generate_subscripts(known, 1) n where known[n].tenant is not null
            union all
            select known[n].priority, '', known[n].tenant
            from generate_subscripts(known, 1) n
            where known[n].tenant is not null and known[n - 1].priority is distinct from known[n].priority
        )
        select firsts.head from gaps, lateral (
            select h as head from pgsquehub._tenant_heads(cursor.queue, gaps.priority, gaps.after, gaps.before) h
            limit pgsquehub._max_heads()
        ) firsts
    );
    if new_heads <> '{}' then
        cursor.tenant_heads := pgsquehub._merge_heads(cursor.tenant_heads || new_heads);
    end if;
    -- A gap can hold many dead entries, of a tenant that has no jobs left. Then the next look is put off, so that
    -- looking takes a tenth of the time. It is judged by pages, since on a busy server any look may be slow.
    if pg_stat_get_xact_blocks_fetched('pgsquehub.queue_jobs_parked'::regclass) - pages_before > 1000 then
        cursor.new_tenants_due_at := began + least((clock_timestamp() - began) * 10, '500 ms');
    end if;
    return cursor;
end $$;

-- A cursor's heads at one priority, in the order of their tenants' turns.
create or replace function pgsquehub._heads_in_turn(cursor pgsquehub._cursor, at_priority smallint)
returns pgsquehub._position[]
language plpgsql as $$
begin
    return array(
        select h from unnest(cursor.tenant_heads) h where h.priority = at_priority
        order by h.tenant <= (select tenant from pgsquehub._last_turn(cursor.queue, 0, at_priority)), h.tenant
    );
end $$;

-- Locks the `wanted` jobs whose turns come next, highest priority first, and gives their rows and `ids` in that
-- order. `lasts` has the tenant that came last at each priority. The caller records those if it keeps every job.
create or replace function pgsquehub._pick_tenants(
    inout cursor pgsquehub._cursor, wanted integer, now timestamptz,
    out picked tid[], out ids bigint[], out lasts pgsquehub._position[]
)
language plpgsql as $$
declare
    queue_name constant text := (cursor).queue;
    -- This only spares the usual case of many tenants at one priority a query that would find nothing.
    may_know_tenants constant boolean :=
        cardinality((cursor).tenant_heads) > 1 or (cursor).tenant_heads[1].tenant is not null;
    unvisited pgsquehub._position[];
    head pgsquehub._position;
    heads pgsquehub._position[];
    moved_heads pgsquehub._position[];
    locked record;
begin
    if may_know_tenants and cursor.new_tenants_due_at > now is not true then
        cursor := pgsquehub._add_new_tenants(cursor);
    end if;
    picked := '{}';
    unvisited := cursor.tenant_heads;
    while wanted > 0 and unvisited <> '{}' loop -- Each pass takes all the heads of one priority.
        head := unvisited[1];
        if head.tenant is null then
            locked := pgsquehub._lock_of_any_tenants(queue_name, 0, head.priority, wanted, null);
            moved_heads := moved_heads || head;
            unvisited := unvisited[2:];
        else
            heads := pgsquehub._heads_in_turn(cursor, head.priority);
            locked := pgsquehub._lock_round_robin(queue_name, 0, heads, wanted, null);
            moved_heads := moved_heads || locked.heads;
            unvisited := unvisited[cardinality(heads) + 1:];
        end if;
        continue when locked.ids is null;
        picked := picked || locked.places;
        ids := ids || locked.ids;
        lasts := lasts || (head.priority, locked.last_tenant, null, null)::pgsquehub._position;
        wanted := wanted - cardinality(locked.ids);
    end loop;
    cursor.tenant_heads := moved_heads || unvisited;
end $$;

-- A limit's lock, and its count of starts.

-- Keys share 256 locks, so that visiting many cannot fill the server's lock table.
create or replace function pgsquehub._try_lock_limit(limit_id bigint) returns boolean
language sql volatile
return pg_try_advisory_xact_lock(7370837, (limit_id & 255)::integer);

create or replace function pgsquehub._last_start(limit_id bigint) returns table (ordinal bigint)
language sql stable as $$
    select s.ordinal from pgsquehub.queue_limit_starts s
    where s.limit_id = _last_start.limit_id
    order by s.started_at desc, s.ordinal desc limit 1
$$;

-- How many more may start under a rule's rate, and if any have started, when the window next moves.
create or replace function pgsquehub._rate_window_of(key bigint, rule pgsquehub.limit_rule, now timestamptz)
returns pgsquehub._rate_window
language plpgsql stable as $$
declare
    per constant interval := rule.per * interval '1 second';
begin
    return coalesce((
        select (
            rule.rate - (newest.ordinal - oldest.ordinal + 1), oldest.started_at + per
        )::pgsquehub._rate_window
        from (
            select s.started_at, s.ordinal from pgsquehub.queue_limit_starts s
            where s.limit_id = key and s.started_at > now - per
            order by s.started_at, s.ordinal limit 1
        ) oldest, pgsquehub._last_start(key) newest
    ), (rule.rate, null)::pgsquehub._rate_window);
end $$;

create or replace function pgsquehub._count_starts(ids bigint[]) returns void
language plpgsql as $$
declare
    now constant timestamptz := clock_timestamp();
begin
    insert into pgsquehub.queue_limit_starts (limit_id, started_at, ordinal, expires_at)
    select j.limit_id, now, coalesce(newest.ordinal, 0) + row_number() over (partition by j.limit_id),
        now + (j.limit_rule).per * interval '1 second'
    from pgsquehub.queue_jobs j left join pgsquehub._last_start(j.limit_id) newest on true
    where j.id = any (ids) and (j.limit_rule).rate is not null;
end $$;

-- The rows of queue_limit_lines. A caller that writes them has locked the keys in an earlier statement, so
-- that it sees what the locks' last holders committed.
--
-- `taken` is the sorted ids of the parked jobs that the caller has picked, and has not yet reserved.

create or replace function pgsquehub._line(queue text, limit_id bigint)
returns table (
    place tid, opens_at timestamptz, is_multi_queue boolean, is_multi_tenant boolean, heads pgsquehub._position[],
    holders bigint[]
)
language sql stable as $$
    select l.ctid, l.opens_at, l.is_multi_queue, l.is_multi_tenant, l.heads, l.holders from pgsquehub.queue_limit_lines l
    where l.limit_id = _line.limit_id and l.queue = _line.queue
    order by l.written_at desc limit 1
$$;

-- A key's line in each queue. It jumps from queue to queue, and so past the rows' dead versions.
create or replace function pgsquehub._lines_of(limit_id bigint)
returns table (place tid, queue text, opens_at timestamptz, holders bigint[])
language sql stable as $$
    with recursive line as (
        (select l.ctid, l.queue, l.opens_at, l.holders from pgsquehub.queue_limit_lines l
         where l.limit_id = _lines_of.limit_id
         order by l.queue desc, l.written_at desc limit 1)
        union all
        select following.* from line, lateral (
            select l.ctid, l.queue, l.opens_at, l.holders from pgsquehub.queue_limit_lines l
            where l.limit_id = _lines_of.limit_id and l.queue < line.queue
            order by l.queue desc, l.written_at desc limit 1
        ) following
    )
    select * from line
$$;

create or replace function pgsquehub._has_limited(queue_name text) returns boolean
language plpgsql stable as $$
declare
    highest constant bigint := 9223372036854775807;
begin
    return exists (
        select from (values (-highest - 1, -1), (1, highest)) lines (low, high), lateral (
            select from pgsquehub.queue_jobs j
            where j.parked and j.queue = queue_name and coalesce(j.limit_id, 0) between low and high
            order by coalesce(j.limit_id, 0) limit 1
        ) job
    );
end $$;

-- Holders are checked against their jobs, so that no way of removing a job can leak its slot.
create or replace function pgsquehub._still_holding(holders bigint[], taken bigint[]) returns table (id bigint)
language sql stable as $$
    select j.id from pgsquehub.queue_jobs j
    where j.id = any (holders) and (j.holds_slot or pgsquehub._is_among(j.id, taken))
$$;

create or replace function pgsquehub._slots_elsewhere(queue_name text, limit_id bigint, taken bigint[]) returns bigint
language plpgsql stable as $$
begin
    return (
        select count(*) from pgsquehub._lines_of(limit_id) l, lateral (
            select from pgsquehub._still_holding(l.holders, taken) offset 0
        ) holder
        where l.queue <> queue_name
    );
end $$;

-- Gives each of these keys an empty line in a queue, unless it has one there.
create or replace function pgsquehub._add_lines(queue_name text, visits pgsquehub._visit[]) returns void
language plpgsql as $$
declare
    missing constant bigint[] := array(
        select v.limit_id from unnest(visits) v left join pgsquehub._line(queue_name, v.limit_id) l on true
        where l.place is null and v.joined is not null
    );
begin
    if missing = '{}' then
        return;
    end if;
    with new as materialized (
        select key, array(select place from pgsquehub._lines_of(key)) as others from unnest(missing) key
    ), shared as (
        update pgsquehub.queue_limit_lines set is_multi_queue = true, written_at = clock_timestamp()
        where ctid = any (array(select unnest(others) from new)) and not is_multi_queue
    )
    insert into pgsquehub.queue_limit_lines (limit_id, queue, written_at, is_multi_queue, heads, holders)
    select key, queue_name, clock_timestamp(), others <> '{}', '{}', '{}' from new;
end $$;

-- Visiting lines: working out what each lets start, and writing down when to come back.
--
-- A statement pays for setting up each of its parts, even those that it never runs. So what only some lines
-- need is in PL/pgSQL functions, which are not inlined.
-- That and deferring events (_pick_limited) together save a fifth of a call that reserves 16 jobs.

-- The jobs of a line that have a head's priority, in order from that head on.
create or replace function pgsquehub._parked_from(queue text, limit_id bigint, head pgsquehub._position, taken bigint[])
returns table (
    id bigint, place tid, has_key boolean, rule pgsquehub.limit_rule, "position" pgsquehub._position
)
language sql stable as $$
    select j.id, j.ctid, j.unique_digest is not null, j.limit_rule,
        (j.priority, j.tenant, j.due_at, j.id)::pgsquehub._position
    from pgsquehub.queue_jobs j
    where j.parked and j.queue = _parked_from.queue and coalesce(j.limit_id, 0) = _parked_from.limit_id
        and j.priority = head.priority and (j.tenant, j.due_at, j.id) >= (head.tenant, head.due_at, head.id)
        and pgsquehub._is_among(j.id, taken) is not true
    order by j.tenant, j.due_at, j.id
$$;

-- The first of some positions at each priority, highest first.
create or replace function pgsquehub._first_positions(positions pgsquehub._position[]) returns pgsquehub._position[]
language plpgsql immutable as $$
begin
    if cardinality(positions) <= 1 then
        return positions;
    end if;
    return array(
        select distinct on (p.priority) p from unnest(positions) p
        order by p.priority desc, p.tenant, p.due_at, p.id
    );
end $$;

-- The heads of a line's first priorities, for one that has too many to keep them all.
create or replace function pgsquehub._find_heads(queue_name text, key bigint, taken bigint[], max_heads integer)
returns pgsquehub._position[]
language plpgsql stable as $$
begin
    return array(
        with recursive head as (
            select 32768 as priority, '' collate "C" as tenant, null::timestamptz as due_at, null::bigint as id
            union all
            select following.* from head, lateral (
                select j.priority::integer, j.tenant, j.due_at, j.id from pgsquehub.queue_jobs j
                where j.parked and j.queue = queue_name and coalesce(j.limit_id, 0) = key
                    and j.priority < head.priority and pgsquehub._is_among(j.id, taken) is not true
                order by j.priority desc, j.tenant, j.due_at, j.id limit 1
            ) following
        )
        select (priority, tenant, due_at, id)::pgsquehub._position from head where id is not null
        limit max_heads
    );
end $$;

-- Whether jobs that join a line bring it a second tenant. Of a line with no `heads`, that is not known.
create or replace function pgsquehub._mixes_tenants(heads pgsquehub._position[], joined pgsquehub._position[])
returns boolean
language plpgsql immutable as $$
begin
    return min(tenant) <> max(tenant) or heads is null and max(tenant) <> '' from unnest(heads || joined);
end $$;

create or replace function pgsquehub._try_lock_job(place tid) returns boolean
language plpgsql as $$
begin
    perform from pgsquehub.queue_jobs where ctid = place for update skip locked;
    return found;
end $$;

-- The offers of a multi-tenant line: up to `wanted` jobs in their tenants' turns, from each priority of `heads`.
create or replace function pgsquehub._offer_in_turn(
    queue_name text, line_id bigint, heads pgsquehub._position[], wanted integer, taken bigint[]
) returns table (id bigint, place tid)
language plpgsql as $$
declare
    head pgsquehub._position;
    locked record;
begin
    foreach head in array heads loop
        exit when wanted = 0;
        locked := pgsquehub._lock_of_any_tenants(queue_name, line_id, head.priority, wanted, taken);
        return query select * from unnest(locked.ids, locked.places);
        wanted := wanted - cardinality(locked.places);
    end loop;
end $$;

-- A line as it is now: its heads moved up to its jobs, and what the first job's rule leaves room for.
create or replace function pgsquehub._assess_line(
    queue text, visit pgsquehub._visit, share integer, taken bigint[], now timestamptz
) returns table (
    place tid, opens_at timestamptz, heads pgsquehub._position[], keeps_heads boolean, holders bigint[],
    is_multi_tenant boolean, free_slots bigint, rate pgsquehub._rate_window
)
language sql stable as $$
    select l.place, l.opens_at, waiting.heads,
        l.heads is not null and cardinality(waiting.heads) <= 32, -- each costs a lookup at every visit
        l.holders,
        waiting.heads is not null
            and (l.is_multi_tenant or visit.joined is not null and pgsquehub._mixes_tenants(l.heads, visit.joined)),
        (waiting.rule).concurrency - cardinality(l.holders)
            - case when l.is_multi_queue then pgsquehub._slots_elsewhere(queue, visit.limit_id, taken) else 0 end,
        case when (waiting.rule).rate is not null
            then pgsquehub._rate_window_of(visit.limit_id, waiting.rule, now)
        end
    from (
        select place, opens_at, is_multi_queue, is_multi_tenant, heads,
            array(select * from pgsquehub._still_holding(holders, taken)) as holders
        from pgsquehub._line(queue, visit.limit_id) offset 0
    ) l, lateral (
        select array_agg(job.position) as heads, (array_agg(job.rule))[1] as rule
        from unnest(case
            when l.heads is null then pgsquehub._find_heads(queue, visit.limit_id, taken, share + 1)
            when visit.joined is null then l.heads
            else pgsquehub._first_positions(l.heads || visit.joined)
        end) head, lateral (
            select * from pgsquehub._parked_from(queue, visit.limit_id, head, taken) limit 1
        ) job
    ) waiting
    offset 0
$$;

-- Visits lines in the order given, until they have offered `enough` jobs, and gives the rows of those.
-- A line that is empty or full is closed. Any other offers up to `share` jobs and goes to the back.
-- With a share of 0 it only brings the lines up to date, and one that was waiting for its turn keeps it.
create or replace function pgsquehub._visit_lines(
    queue_name text, visits pgsquehub._visit[], taken bigint[], now timestamptz,
    share integer default 0, enough integer default null, out offers tid[], out has_multi_tenant boolean
)
language plpgsql as $$
begin
    with assessed as materialized ( -- only as far as it is read
        select v.ordinality, l.place, l.is_multi_tenant, offered.places, l.holders || offered.ids as holders,
            case when l.heads is null then '{}' when l.keeps_heads then l.heads end as heads,
            case
                when l.heads is null then null
                when l.free_slots <= 0 then 'infinity'
                when (l.rate).room <= 0 then (l.rate).moves_at
                when share > 0 or l.heads[1] = any (v.joined) then clock_timestamp()
                else least(l.opens_at, clock_timestamp())
            end as opens_at
        from unnest(visits) with ordinality v,
            pgsquehub._assess_line(queue_name, (v.limit_id, v.joined)::pgsquehub._visit, share, taken, now) l,
            lateral (select greatest(0, least(share, l.free_slots, (l.rate).room))::integer as jobs) room,
            lateral (
                select array_agg(id) as ids, array_agg(place) as places from (
                    select job.id, job.place
                    from unnest(l.heads) head, pgsquehub._parked_from(queue_name, v.limit_id, head, taken) job
                    -- A twin that a dispatch holds back must not hold up the jobs behind it.
                    where not l.is_multi_tenant and (not job.has_key or pgsquehub._try_lock_job(job.place))
                    union all
                    select * from pgsquehub._offer_in_turn(queue_name, v.limit_id, l.heads, room.jobs, taken)
                    where l.is_multi_tenant
                    limit room.jobs
                ) allowed
            ) offered
    ), visited as (
        select * from assessed limit (
            select ordinality from assessed, unnest(places) where enough > 0 offset enough - 1 limit 1
        )
    ), written as (
        update pgsquehub.queue_limit_lines l
        set written_at = clock_timestamp(), opens_at = v.opens_at, heads = v.heads, holders = v.holders,
            is_multi_tenant = v.is_multi_tenant
        from visited v
        where l.ctid = v.place
            and (l.opens_at, l.holders, l.heads, l.is_multi_tenant)
                is distinct from (v.opens_at, v.holders, v.heads, v.is_multi_tenant)
    )
    select array(select unnest(places) from visited), (select bool_or(is_multi_tenant) from visited)
    into offers, has_multi_tenant;
end $$;

-- Events: how a line hears that jobs have joined or left it, or that a slot is free.
--
-- A line is closed under its key's lock, because of holders whose ends had not committed. The events of
-- those ends are applied later, under the same lock, and so they find it closed. No opening is missed.

-- Notes that these jobs have been parked. It runs with its owner's rights, for roles that may only
-- dispatch. That gives nothing away: it only tells lines of jobs that are in them.
create or replace function pgsquehub._note_parked(ids bigint[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    insert into pgsquehub.queue_limit_events (queue, at, job_id, limit_id, joined)
    select queue, clock_timestamp(), id, limit_id, (priority, tenant, due_at, id)::pgsquehub._position
    from (
        select distinct on (queue, limit_id, priority, tenant) *
        from (
            select queue, limit_id, priority, tenant, due_at, id, parked from pgsquehub.queue_jobs
            where id = any (ids) offset 0
        ) j
        where parked and limit_id is not null
        order by queue, limit_id, priority, tenant, due_at, id
    ) firsts
    order by due_at, id;
end $$;

-- Notes that jobs have freed their slots, or have left their lines without one. Either may let another start.
create or replace function pgsquehub._note_departures(departures pgsquehub._departure[]) returns void
language plpgsql as $$
declare
    woken bigint;
begin
    with noted as (
        insert into pgsquehub.queue_limit_events (queue, at, job_id, limit_id)
        select distinct on (1, limit_id)
            case when had_slot then '*' else queue end, clock_timestamp(), id, limit_id
        from unnest(departures)
    )
    select count(pgsquehub._wake(queue)) into woken from unnest(departures);
end $$;

create or replace function pgsquehub._require_read_committed() returns void
language plpgsql as $$
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        raise feature_not_supported using message =
            'jobs with limits can only be reserved under READ COMMITTED: an older snapshot miscounts them';
    end if;
end $$;

create or replace function pgsquehub._first_event(queue text, since timestamptz) returns table (at timestamptz)
language sql stable as $$
    select e.at from pgsquehub.queue_limit_events e
    where e.queue = _first_event.queue and e.at >= since
    order by e.at limit 1
$$;

-- Removes and gives a queue's next events, with their keys locked. It leaves those whose locks are taken.
create or replace function pgsquehub._take_events(queue_name text, since timestamptz, max_events integer)
returns pgsquehub.queue_limit_events[]
language plpgsql as $$
declare
    events pgsquehub.queue_limit_events[];
begin
    with gone as (
        delete from pgsquehub.queue_limit_events e
        where ctid = any (array(
            select ctid from pgsquehub.queue_limit_events
            where queue = queue_name and at >= since and pgsquehub._try_lock_limit(limit_id)
            order by at limit max_events
        ))
        returning e
    )
    select array_agg(e order by (e).at) into events from gone;
    return events;
end $$;

-- Opens the lines, in any queue, that wait for these freed slots. Gives how many.
create or replace function pgsquehub._reopen_lines(events pgsquehub.queue_limit_events[]) returns integer
language plpgsql as $$
declare
    places constant tid[] := array(
        select l.place from unnest(events) e, pgsquehub._lines_of(e.limit_id) l where l.opens_at = 'infinity'
    );
    opened integer;
begin
    if places = '{}' then
        return 0;
    end if;
    with reopened as (
        update pgsquehub.queue_limit_lines set opens_at = clock_timestamp(), written_at = clock_timestamp()
        where ctid = any (places)
        returning queue
    )
    select count(pgsquehub._wake(queue)) into opened from reopened;
    return opened;
end $$;

-- Brings up to date the lines that jobs have joined or left. Gives how many.
create or replace function pgsquehub._update_lines(
    queue_name text, events pgsquehub.queue_limit_events[], taken bigint[], now timestamptz
) returns integer
language plpgsql as $$
declare
    visits constant pgsquehub._visit[] := array(
        select (limit_id, array_agg(joined) filter (where joined is not null))::pgsquehub._visit
        from unnest(events) group by limit_id order by min(at)
    );
begin
    perform pgsquehub._add_lines(queue_name, visits);
    perform pgsquehub._visit_lines(queue_name, visits, taken, now);
    return cardinality(visits);
end $$;

-- Applies a queue's events, or those of '*', and moves `since` up to the last one. `retry_at` is set if
-- some were left. It goes through many events of a few keys, since those are served in exact order.
create or replace function pgsquehub._apply_events(
    queue_name text, inout since timestamptz, taken bigint[], now timestamptz,
    out lines integer, out retry_at timestamptz
)
language plpgsql as $$
declare
    step constant integer := 5000;
    first_at constant timestamptz := (select at from pgsquehub._first_event(queue_name, since));
    events pgsquehub.queue_limit_events[];
begin
    lines := 0;
    if first_at is null then
        return;
    end if;
    for steps in 1..100 loop
        events := pgsquehub._take_events(queue_name, since, step);
        if steps = 1 and events[1].at is distinct from first_at then
            retry_at := now + interval '10 ms';
        end if;
        if events is null then
            return;
        elsif queue_name = '*' then
            lines := lines + pgsquehub._reopen_lines(events);
        else
            lines := lines + pgsquehub._update_lines(queue_name, events, taken, now);
        end if;
        since := events[cardinality(events)].at;
        if cardinality(events) < step then
            return;
        end if;
        exit when lines >= step / 2;
    end loop;
    retry_at := now; -- keep this call short; the next one goes on
end $$;

-- Looks at the first parked job of a random key, and notes it if its line has not heard of it. So a job
-- whose row was inserted or changed by other means does not wait for ever.
create or replace function pgsquehub._repair_random_line(queue_name text) returns void
language plpgsql as $$
declare
    start constant bigint := hashint8extended((random() * 1e15)::bigint, 0);
    highest constant bigint := 9223372036854775807;
begin
    perform pgsquehub._note_parked(array[job.id])
    from (
        select first.* from ( -- from the start on, and round again, but for the line 0
            values (start, case when start < 0 then -1 else highest end),
                (1, case when start < 0 then highest end), (-highest, -1), (1, highest)
        ) range (low, high), lateral (
            select j.limit_id, j.priority, j.tenant, j.due_at, j.id from pgsquehub.queue_jobs j
            where j.parked and j.queue = queue_name and coalesce(j.limit_id, 0) between range.low and range.high
            order by coalesce(j.limit_id, 0), j.priority desc, j.tenant, j.due_at, j.id limit 1
        ) first
        limit 1
    ) job
    where not exists (
        select from pgsquehub._line(queue_name, job.limit_id) l left join unnest(l.heads) head on true
        where l.heads is null
            or head.priority = job.priority
                and (head.tenant, head.due_at, head.id) <= (job.tenant, job.due_at, job.id)
        offset 0
    );
end $$;

call pgsquehub._pin_plans('pgsquehub._note_parked');

-- Picking jobs that are parked under limits. Up to 16 open lines in a queue are served in exact order, and
-- more in turn.
--
-- `picked` is the rows of the jobs picked that have no limit, which compete with these.
-- `taken` is the sorted ids of the parked jobs that this call has picked, in any queue.

-- A queue's lines that open between two times, in the order of their turns.
create or replace function pgsquehub._open_lines(queue text, since timestamptz, until timestamptz)
returns table (limit_id bigint, opens_at timestamptz)
language sql stable as $$
    select l.limit_id, l.opens_at from pgsquehub.queue_limit_lines l
    where l.queue = _open_lines.queue and l.opens_at between since and until
    order by l.opens_at
$$;

-- Whether a visit to a queue's lines might find a job to start: one is open, or an event may open one.
create or replace function pgsquehub._may_offer(cursor pgsquehub._cursor, now timestamptz) returns boolean
language plpgsql as $$
begin
    return not exists (select from pgsquehub.queue_pauses p where p.queue = cursor.queue) and (
        cursor.lines_from is null
        or exists (select from pgsquehub._open_lines(cursor.queue, cursor.lines_from, now) limit 1)
        or exists (select from pgsquehub._first_event(cursor.queue, cursor.events_from))
        or exists (select from pgsquehub._first_event('*', cursor.freed_from))
    );
end $$;

-- Locks the keys of the next open lines, and passes over those that someone else has locked.
create or replace function pgsquehub._lock_lines(
    queue_name text, since timestamptz, until timestamptz, max_lines integer,
    out visits pgsquehub._visit[], out first_turn timestamptz
)
language plpgsql as $$
begin
    select array_agg((limit_id, null)::pgsquehub._visit), min(opens_at) into visits, first_turn
    from (
        select * from (select * from pgsquehub._open_lines(queue_name, since, until) offset 0) l
        where pgsquehub._try_lock_limit(limit_id)
        limit max_lines
    ) locked;
end $$;

-- Keeps the first `wanted` of the picked jobs and the offers together, with at most `max_offers` of those.
-- The offers that it keeps are counted as started, added to `taken`, and given as `accepted`.
create or replace function pgsquehub._accept_offers(
    inout picked tid[], inout taken bigint[], offers tid[], wanted integer, max_offers integer,
    out accepted tid[]
)
language plpgsql as $$
declare
    accepted_ids bigint[];
    rated_ids bigint[];
begin
    select coalesce(array_agg(ctid) filter (where not is_offer), '{}'), array_agg(ctid) filter (where is_offer),
        array_agg(id order by id) filter (where is_offer), array_agg(id) filter (where rate is not null)
    into picked, accepted, accepted_ids, rated_ids
    from (
        select ctid, id, priority, due_at, false as is_offer, null as rate from pgsquehub.queue_jobs
        where ctid = any (picked)
        union all
        select * from (
            select ctid, id, priority, due_at, true, (limit_rule).rate from pgsquehub.queue_jobs
            where ctid = any (offers)
            order by priority desc, due_at, id limit max_offers
            for update skip locked
        ) allowed
        order by priority desc, due_at, id limit wanted
    ) merged;

    if taken = '{}' then
        taken := taken || accepted_ids;
    else
        taken := array(select unnest(taken || accepted_ids) order by 1);
    end if;
    if rated_ids is not null then
        perform pgsquehub._count_starts(rated_ids);
    end if;
end $$;

-- Gives the open lines their turns until it has `wanted` jobs, and adds the rows of those to `picked`.
-- `since` moves up to the last lines that it visited.
create or replace function pgsquehub._serve_lines(
    queue_name text, inout since timestamptz, inout picked tid[], inout taken bigint[],
    wanted integer, max_limited integer, now timestamptz,
    out is_exact boolean, inout has_tenants boolean, out retry_at timestamptz
)
language plpgsql as $$
declare
    turn_size constant integer := 4; -- jobs, which share the cost of a visit
    round_ends timestamptz := clock_timestamp(); -- a line that goes to the back comes after this
    accepted tid[] := '{}';
    accepted_before_round integer := 0;
    visited integer := 0;
    room integer;
    lines record;
    offered record;
    live record;
    kept record;
    offers tid[];
    merged record;
begin
    loop
        if accepted = '{}' then -- lines that turn out to be empty or full do not count
            is_exact := not exists (
                select from pgsquehub._open_lines(queue_name, since, round_ends) offset 16
            );
        end if;
        room := least(wanted - cardinality(accepted), max_limited - cardinality(taken));
        lines := pgsquehub._lock_lines(
            queue_name, since, round_ends, max_lines => case when is_exact then 16 else room end
        );
        if lines.visits is null then
            exit when cardinality(accepted) = accepted_before_round;
            accepted_before_round := cardinality(accepted);
            round_ends := clock_timestamp();
            continue;
        end if;
        since := lines.first_turn;
        visited := visited + cardinality(lines.visits);

        offered := pgsquehub._visit_lines(
            queue_name, lines.visits, taken, now,
            share => case
                when is_exact then room
                else greatest(least(turn_size, room), room / cardinality(lines.visits))
            end,
            enough => case when not is_exact then room end
        );
        live := pgsquehub._end_expired(offered.offers, now);
        offers := live.places;
        -- In a mixed line, the turn must move on even when it is that of the jobs with no tenant.
        has_tenants := has_tenants or live.has_tenants or offered.has_multi_tenant;
        retry_at := least(retry_at, live.retry_at);
        if has_tenants then
            kept := pgsquehub._keep_in_turn(
                queue_name, picked, offers, wanted - cardinality(accepted), room, is_exact
            );
            picked := kept.picked;
            offers := kept.offers;
        end if;
        merged := pgsquehub._accept_offers(picked, taken, offers, wanted - cardinality(accepted), room);
        picked := merged.picked;
        taken := merged.taken;
        accepted := accepted || merged.accepted;

        -- A line that has just filled stays open, since a slot is usually free again by its next turn.
        -- A crowd of them is closed at once, or other lines would wait while later calls close it.
        if cardinality(lines.visits) > 64 then
            perform pgsquehub._visit_lines(queue_name, lines.visits, taken, now);
        end if;
        exit when is_exact or cardinality(taken) = max_limited or cardinality(picked || accepted) = wanted;
        if visited > cardinality(accepted) + 2000 then -- keep this call short; the next one goes on
            retry_at := now;
            exit;
        end if;
    end loop;
    picked := picked || accepted;
end $$;

-- Merges, into the jobs picked from a queue, those that their limits let start. Once any has a tenant,
-- they go by their turns and not by their due times.
create or replace function pgsquehub._pick_limited(
    inout cursor pgsquehub._cursor, inout picked tid[], inout taken bigint[],
    wanted integer, max_limited integer, now timestamptz,
    out is_exact boolean, inout has_tenants boolean, out retry_at timestamptz
)
language plpgsql as $$
declare
    queue_name constant text := (cursor).queue;
    defers_events constant boolean := (cursor).events_due_at > now is true;
    freed record;
    joined record;
    served record;
    has_room boolean;
begin
    if cursor.lines_from is null then
        cursor := pgsquehub._sweep_limits(cursor, now);
    end if;
    if not defers_events then
        freed := pgsquehub._apply_events('*', cursor.freed_from, taken, now);
        joined := pgsquehub._apply_events(queue_name, cursor.events_from, taken, now);
        cursor.freed_from := freed.since;
        cursor.events_from := joined.since;
        retry_at := least(freed.retry_at, joined.retry_at);
        cursor.events_due_at := least(retry_at, now + interval '10 ms');
    end if;

    served := pgsquehub._serve_lines(
        queue_name, cursor.lines_from, picked, taken, wanted, max_limited, now, has_tenants
    );
    cursor.lines_from := served.since;
    picked := served.picked;
    taken := served.taken;
    is_exact := served.is_exact;
    has_tenants := served.has_tenants;
    retry_at := least(retry_at, served.retry_at);

    has_room := cardinality(picked) < wanted and cardinality(taken) < max_limited;
    if is_exact or has_room then
        cursor.events_due_at := null;
    end if;
    if has_room and defers_events then
        retry_at := now;
    elsif has_room then
        retry_at := least(retry_at, (
            select case
                when opens_at > clock_timestamp() then opens_at
                when opens_at > now and taken = '{}' then now + interval '50 ms' -- its jobs are locked
                else now + interval '10 ms' -- its key is locked, or it has yet to be closed
            end
            from pgsquehub._open_lines(queue_name, cursor.lines_from, now + interval '101 years') limit 1
        ));
    end if;
end $$;

-- Sweeping: making a worker's cursors from the front of each queue. The type _cursor says why there are
-- cursors.

-- The first job without a live lease in each priority of a queue, highest priority first. It jumps from one
-- priority to the next, so it never steps over delayed jobs one by one.
create or replace function pgsquehub._heads(queue text, now timestamptz)
returns table (priority smallint, due_at timestamptz, id bigint)
language sql stable as $$
    with recursive head as (
        select 32768 as priority, null::timestamptz as due_at, null::bigint as id
        union all
        select following.* from head, lateral (
            select j.priority::integer, j.due_at, j.id from pgsquehub.queue_jobs j
            where not j.parked and j.queue = _heads.queue and j.priority < head.priority
                and (j.token is null or j.lease_until <= now)
            order by j.priority desc, j.due_at, j.id limit 1
        ) following
    )
    select priority::smallint, due_at, id from head where id is not null
$$;

-- Leaves the empty queues out of a long list. A short list is kept whole, so that each queue has a cursor for
-- its next job. It jumps through the indexes and the sorted names in step, and so costs no more than the
-- shorter of them.
create or replace function pgsquehub._queues_to_sweep(queues text[]) returns text[]
language plpgsql as $$
declare
    names text[] collate "C";
    next_name integer := 1;
    occupied text collate "C";
    found_names text[] collate "C" := '{}';
begin
    if cardinality(queues) <= 16 then
        return queues;
    end if;
    names := array(select name from unnest(queues) name order by name collate "C");
    while next_name <= cardinality(names) loop
        occupied := least(
            (select min(j.queue) from pgsquehub.queue_jobs j where not j.parked and j.queue >= names[next_name]),
            (select min(j.queue) from pgsquehub.queue_jobs j where j.parked and j.queue >= names[next_name])
        );
        exit when occupied is null;
        next_name := width_bucket(occupied, names);
        if names[next_name] = occupied then
            found_names := found_names || occupied;
        end if;
        next_name := next_name + 1;
    end loop;
    return array(
        select name from unnest(queues) name
        where name collate "C" = found_names[width_bucket(name collate "C", found_names)]
    );
end $$;

create or replace function pgsquehub._cursor_of(queue text, priorities smallint[], due_ats timestamptz[], ids bigint[])
returns pgsquehub._cursor
language sql immutable as $$
    select (queue, priorities, due_ats, ids, null, null, null, null, null, null, null, null)
        ::pgsquehub._cursor
$$;

-- Sets where a cursor starts among its queue's open limit lines and their events.
create or replace function pgsquehub._sweep_limits(cursor pgsquehub._cursor, now timestamptz) returns pgsquehub._cursor
language plpgsql as $$
declare
    recently constant timestamptz := now - interval '100 ms';
    queue_name constant text := cursor.queue;
    first record;
begin
    perform pgsquehub._require_read_committed();
    select (select at from pgsquehub._first_event(queue_name, '-infinity')) as event,
        (select at from pgsquehub._first_event('*', '-infinity')) as freed,
        (select l.opens_at from pgsquehub.queue_limit_lines l
         where l.queue = queue_name and l.opens_at <= now order by l.opens_at limit 1) as turn
    into first;
    if first.event is null and (first.turn is null or random() < 0.05) then -- rarely, if there is work
        perform pgsquehub._repair_random_line(queue_name);
    end if;
    cursor.has_limits := true;
    cursor.lines_from := least(first.turn, recently);
    cursor.events_from := least(first.event, recently);
    cursor.freed_from := least(first.freed, recently);
    return cursor;
end $$;

create or replace function pgsquehub._tenant_delays_due(queue text, now timestamptz) returns table (due_at timestamptz)
language sql stable as $$
    select d.due_at from pgsquehub.queue_tenant_delays d
    where d.queue = _tenant_delays_due.queue and d.due_at <= now
    order by d.due_at limit 1
$$;

-- Sets a cursor's positions among the parked jobs, after parking the tenants' delayed jobs that have fallen
-- due.
create or replace function pgsquehub._sweep_parked(cursor pgsquehub._cursor, max_priorities integer, now timestamptz)
returns pgsquehub._cursor
language plpgsql as $$
begin
    cursor.has_parked := true;
    cursor.tenant_heads := pgsquehub._sweep_tenants(cursor.queue, max_priorities);
    if exists (select from pgsquehub._tenant_delays_due(cursor.queue, now)) then
        cursor := pgsquehub._park_delayed(cursor, now);
    end if;
    if pgsquehub._has_limited(cursor.queue) then
        cursor := pgsquehub._sweep_limits(cursor, now);
    end if;
    return cursor;
end $$;

-- Makes a new cursor for each queue, with a position in each of its highest priorities that have a due job.
create or replace function pgsquehub._sweep(queues text[], max_priorities integer, now timestamptz)
returns pgsquehub._cursor[]
language plpgsql as $$
begin
    return array(
        select case
            when (
                select true from pgsquehub.queue_jobs j where j.parked and j.queue = name
                order by coalesce(j.limit_id, 0) limit 1
            )
            -- With no backlog in front of it, a tenant's delayed job is found in the queue's line anyway.
            or due.has_jobs and exists (select from pgsquehub._tenant_delays_due(name, now))
            then pgsquehub._sweep_parked(due.cursor, max_priorities, now)
            else due.cursor
        end
        from unnest(queues) name, lateral (
            -- An empty queue's cursor points at where its next plain job will land.
            select pgsquehub._cursor_of(
                queue => name,
                priorities => coalesce(array_agg(h.priority), '{0}'),
                due_ats => coalesce(array_agg(h.due_at), array[now - interval '100 ms']),
                ids => coalesce(array_agg(h.id), '{0}')
            ) as cursor, count(*) > 0 as has_jobs
            from (select * from pgsquehub._heads(name, now) where due_at <= now limit max_priorities) h
        ) due
    );
end $$;

create or replace function pgsquehub._priorities(queue text) returns setof integer
language sql stable as $$
    select priority::integer from pgsquehub._heads(queue, 'infinity')
$$;

-- The next time at which a job may become available with no wake-up: it falls due, its lease expires, or its
-- lock is freed. A worker that has just found no job sleeps until then.
create or replace function pgsquehub._next_available_at(queues text[], may_recover boolean, now timestamptz)
returns timestamptz
language plpgsql as $$
begin
    return (
        select min(available.at) from unnest(queues) name, lateral (
            select in_line.at from pgsquehub._priorities(name) level (priority), lateral (
                (select j.due_at from pgsquehub.queue_jobs j
                 where not j.parked and j.queue = name and j.priority = level.priority and j.due_at > now
                 order by j.due_at limit 1)
                union all
                -- A due job with no lease was skipped only if someone has it locked. They may yet roll back.
                (select case when j.lease_until > now then j.lease_until else now + interval '50 ms' end
                 from pgsquehub.queue_jobs j
                 where not j.parked and j.queue = name and j.priority = level.priority and j.due_at <= now
                     and (may_recover or j.token is null or j.lease_until > now)
                 order by j.due_at limit 10000)
            ) in_line (at)
            union all
            -- A slot that is freed on another queue wakes this one only if that queue's consumer reserves
            -- again.
            (select now + interval '250 ms' from pgsquehub.queue_limit_lines l
             where l.queue = name and l.opens_at = 'infinity' limit 1)
        ) available (at)
        where not exists (select from pgsquehub.queue_pauses p where p.queue = name offset 0)
    );
end $$;

-- What _tidy does for limits. It only frees space: reserving is right without it.

-- Applies the events that no reservation has, as in a queue with no consumer. Gives how many lines changed.
create or replace function pgsquehub._tidy_events(max_lines integer, now timestamptz) returns integer
language plpgsql as $$
declare
    queue_name text collate "C" := '';
    changed integer;
    lines integer := 0;
begin
    while lines < max_lines loop
        select e.queue into queue_name from pgsquehub.queue_limit_events e where e.queue > queue_name
        order by e.queue limit 1;
        exit when not found;
        changed := (pgsquehub._apply_events(queue_name, '-infinity', null, now)).lines;
        if changed > 0 and queue_name <> '*' then
            perform pgsquehub._wake(queue_name);
        end if;
        lines := lines + changed;
    end loop;
    return lines;
end $$;

-- A line is closed at the visit after its last job's, but a queue with no parked jobs gets no visits.
-- Closes the lines of such queues, and gives how many.
create or replace function pgsquehub._close_drained_lines(max_lines integer, now timestamptz) returns integer
language plpgsql as $$
declare
    queue_name text collate "C" := '';
    visits pgsquehub._visit[];
    closed integer := 0;
begin
    while closed < max_lines loop
        select l.queue into queue_name from pgsquehub.queue_limit_lines l
        where l.queue > queue_name and l.opens_at is not null
        order by l.queue, l.opens_at limit 1;
        exit when not found;
        continue when pgsquehub._has_limited(queue_name);
        visits := (pgsquehub._lock_lines(queue_name, '-infinity', 'infinity', max_lines - closed)).visits;
        perform pgsquehub._visit_lines(queue_name, visits, null, now);
        closed := closed + coalesce(cardinality(visits), 0);
    end loop;
    return closed;
end $$;

-- Looks at lines that have been empty for a minute, and deletes those whose holders have all ended.
-- Gives how many it looked at.
create or replace function pgsquehub._tidy_lines(max_rows integer, now timestamptz) returns integer
language plpgsql as $$
declare
    none_taken constant bigint[] := '{}';
    places constant tid[] := array(
        select ctid from pgsquehub.queue_limit_lines
        where opens_at is null and written_at < now - interval '1 minute'
            and pgsquehub._try_lock_limit(limit_id)
        order by written_at limit max_rows
    );
begin
    delete from pgsquehub.queue_limit_lines l
    where l.ctid = any (places)
        and not exists (select from pgsquehub._still_holding(l.holders, none_taken) offset 0);
    update pgsquehub.queue_limit_lines set written_at = clock_timestamp() where ctid = any (places);
    return cardinality(places);
end $$;

-- Putting jobs from different sources in the order of their tenants' turns.
--
-- A reservation picks jobs from the main line, from the tenants, and from the limits' offers. Each source gives
-- up to as many as are wanted. Once any job has a tenant, turns decide which of them are kept.

-- Some jobs of one queue, with the columns that sort them into their turns: priority desc, round, wraps, tenant.
-- A tenant's nth job is in round n. A round begins after the tenant whose turn was last, so the names up to
-- that one wrap around to its end.
--
-- A job that has lost its lease has had its turn, and is in round 0. If it waited for another, it would stay at
-- the front of the main line, and the jobs with no tenant that are behind it would miss their turns.
create or replace function pgsquehub._with_turns(queue text, line_id bigint, places tid[])
returns table (
    place tid, id bigint, priority smallint, round bigint, wraps boolean, tenant text, limit_id bigint,
    is_offer boolean, bytes integer
)
language sql stable as $$
    with jobs as materialized (
        select ctid, id, priority, tenant, limit_id, parked and limit_id is not null as is_offer,
            pgsquehub._payload_bytes(payload) as bytes,
            case when token is not null then 0 else
                row_number() over (partition by priority, tenant, token is null order by due_at, id)
            end as round
        from pgsquehub.queue_jobs where ctid = any (places)
    ), priorities as materialized (
        select priority, (select tenant from pgsquehub._last_turn(queue, line_id, priority)) as last_tenant
        from (select distinct priority from jobs) seen
    )
    select ctid, id, priority, round, tenant <= last_tenant is true, tenant, limit_id, is_offer, bytes
    from jobs join priorities using (priority)
$$;

-- Keeps the `wanted` jobs whose turns come first among those picked and those offered, with at most `max_offers`
-- of the latter.
--
-- Unless `is_exact`, only some of the open lines were visited, and so the offers are not from the tenants whose
-- turns are next. They could then lose to other jobs for ever, so they go first in half of the calls.
create or replace function pgsquehub._keep_in_turn(
    queue_name text, inout picked tid[], inout offers tid[], wanted integer, max_offers integer,
    is_exact boolean
)
language plpgsql as $$
declare
    offers_first constant boolean := not is_exact and random() < 0.5;
begin
    select array_agg(place) filter (where not is_offer), array_agg(place) filter (where is_offer)
    into picked, offers
    from (
        select place, is_offer from (
            select place, is_offer, count(*) filter (where is_offer) over turns as offers_so_far
            from pgsquehub._with_turns(queue_name, 0, picked || offers)
            window turns as (
                order by priority desc, round, (is_offer and offers_first) desc, wraps, tenant collate "C"
            )
        ) in_turn
        where not is_offer or offers_so_far <= max_offers
        limit wanted
    ) kept;
end $$;

-- Records whose turn was last within each multi-tenant line that some of these jobs come from.
create or replace function pgsquehub._record_limited_turns(queue_name text, places tid[]) returns void
language plpgsql as $$
begin
    perform pgsquehub._record_turn(queue_name, keys.limit_id, last.priority, last.tenant)
    from (
        select limit_id, array_agg(ctid) as places from pgsquehub.queue_jobs
        where ctid = any (places) and parked and limit_id is not null
        group by limit_id
    ) keys, pgsquehub._line(queue_name, keys.limit_id) l, lateral (
        select distinct on (priority) priority, tenant
        from pgsquehub._with_turns(queue_name, keys.limit_id, keys.places)
        where l.is_multi_tenant
        order by priority, round desc, wraps desc, tenant collate "C" desc
    ) last;
end $$;

-- Keeps the `wanted` picked jobs whose turns come first, gives their `ids` in that order, and records whose turn
-- was last. The last `ahead` of them are left out as far as needed to stay within `max_bytes`. Accepted offers are
-- always kept, since their limits have counted them.
create or replace function pgsquehub._take_turns(
    queue_name text, inout picked tid[], wanted integer, ahead integer, max_bytes bigint, is_exact boolean,
    out ids bigint[], out bytes bigint
)
language plpgsql as $$
declare
    lasts pgsquehub._position[];
    has_offers boolean;
begin
    with in_turn as (
        select j.*, row_number() over turns as turn, sum(j.bytes) over turns as bytes_so_far
        from pgsquehub._with_turns(queue_name, 0, picked) j
        window turns as (order by priority desc, round, wraps, tenant collate "C" rows unbounded preceding)
    ), kept as materialized (
        -- A job that went out of turn must not move the turn, or the tenants before it would be passed over.
        select *,
            round > 0                                        -- It has not lost a lease,
                and (is_exact or not is_offer)               -- it is no offer from just some of the lines,
                and turn = row_number() over (order by turn) -- and no job before it was left out.
                as moves_turn
        from in_turn
        where is_offer or turn <= wanted and (turn <= wanted - ahead or bytes_so_far > max_bytes is not true)
    )
    select coalesce(array_agg(place), '{}'), array_agg(id), coalesce(sum(kept.bytes), 0), bool_or(is_offer),
        array(
            select (priority, tenant, null, null)::pgsquehub._position from kept
            where turn in (select max(turn) from kept where moves_turn group by priority)
        )
    into picked, ids, bytes, has_offers, lasts
    from kept;

    perform pgsquehub._record_turn(queue_name, 0, priority, tenant) from unnest(lasts);
    if has_offers then
        perform pgsquehub._record_limited_turns(queue_name, picked);
    end if;
end $$;

-- Picking: finding and locking the rows that a reservation will take. Start at _pick, at the end of this
-- file.
--
-- A queue's *line* is its jobs that are not parked, in the order of the index queue_jobs_line.

-- Locks the next `wanted` jobs in one queue's line, a priority at a time, and moves the cursor up to them.
--
-- A *plain* job is simply taken. Any other has a lost lease, a limit, a tenant or a debounce key, or has
-- expired. It goes to _park_or_recover, and the scan then goes on behind it.
create or replace function pgsquehub._pick_from_line(
    inout cursor pgsquehub._cursor, wanted integer, may_recover boolean, now timestamptz,
    out picked tid[], out bytes bigint, out has_recovered boolean, out retry_at timestamptz
)
language plpgsql as $$
declare
    queue_name constant text := (cursor).queue;
    level integer := 1; -- which of the cursor's priorities is being scanned
    its_priority smallint;
    from_due timestamptz; -- with from_id, where a scan goes on within a priority; null on its first pass
    from_id bigint;
    seen record;
    others record;
    bulk record;
    handled integer := 0; -- how many jobs were not plain
begin
    picked := '{}';
    bytes := 0;
    while level <= cardinality(cursor.priorities) and cardinality(picked) < wanted loop
        if handled >= 20000 then -- keep this call short; the next one goes on
            retry_at := now;
            return;
        end if;
        its_priority := cursor.priorities[level];
        select array_agg(j.ctid) filter (where j.plain) as plain,
            array_agg(j.id) filter (where not j.plain) as others,
            array_agg(j.id) as ids, min(j.due_at) as first_due, max(j.due_at) as last_due,
            coalesce(sum(j.bytes), 0) as bytes
        into seen
        from (
            select ctid, id, due_at, pgsquehub._payload_bytes(payload) as bytes,
                num_nonnulls(token, limit_id, debounce_digest) = 0 and tenant = ''
                    and expires_at <= now is not true as plain
            from pgsquehub.queue_jobs
            where not parked and queue = queue_name and priority = its_priority and due_at <= now
                and (due_at, id) >= (
                    coalesce(from_due, cursor.due_ats[level]), coalesce(from_id, cursor.ids[level])
                )
                and (token is null or lease_until <= now and (may_recover or cancel_requested))
                and not exists (select from pgsquehub.queue_pauses p where p.queue = queue_name)
            order by due_at, id
            limit wanted - cardinality(picked)
            for update skip locked
        ) j;
        picked := picked || seen.plain;
        bytes := bytes + seen.bytes;

        if cardinality(seen.plain) = wanted and cursor.has_parked is not true then
            cursor.due_ats[level] := seen.last_due;
            cursor.ids[level] := seen.ids[wanted];
            return; -- the usual case
        end if;

        -- The cursor moves only up to the first job. The caller may yet drop some in favour of parked jobs.
        if seen.ids is not null and from_id is null then
            cursor.due_ats[level] := seen.first_due;
            cursor.ids[level] := seen.ids[1];
        elsif from_id is null and cursor.has_parked and cursor.due_ats[level] < now - interval '100 ms' then
            -- Parked jobs join this line when they are reserved. Their dead rows would pile up in front of a
            -- cursor that stood still.
            cursor.due_ats[level] := now - interval '100 ms';
            cursor.ids[level] := 0;
        end if;
        if seen.others is null then
            level := level + 1;
            from_due := null;
            from_id := null;
            continue;
        end if;

        others := pgsquehub._park_or_recover(cursor, seen.others, now);
        cursor := others.cursor;
        picked := picked || others.places;
        has_recovered := has_recovered or others.places <> '{}';
        handled := handled + cardinality(seen.others);
        if others.parked_any and handled > 16 then -- many have fallen due together, so park them in bulk
            bulk := pgsquehub._park(
                cursor, pgsquehub._lock_next_to_park(queue_name, its_priority, seen.last_due, now), now
            );
            cursor := bulk.cursor;
            handled := handled + bulk.jobs;
        end if;
        from_due := seen.last_due;
        from_id := seen.ids[cardinality(seen.ids)] + 1;
    end loop;
end $$;

-- Cuts some picked jobs down to the first ones whose payloads fit in `max_bytes`, but keeps at least
-- `min_jobs`.
create or replace function pgsquehub._first_that_fit(picked tid[], max_bytes bigint, min_jobs integer) returns tid[]
language plpgsql as $$
begin
    return array(
        select ctid from (
            select ctid, count(*) over earlier as jobs,
                sum(pgsquehub._payload_bytes(payload)) over earlier as bytes
            from pgsquehub.queue_jobs where ctid = any (picked)
            window earlier as (order by priority desc, due_at, id)
        ) j
        where bytes <= max_bytes or jobs <= min_jobs
    );
end $$;

-- Moves a cursor's positions in the line back to those of an earlier cursor.
create or replace function pgsquehub._rewound_to(cursor pgsquehub._cursor, earlier pgsquehub._cursor)
returns pgsquehub._cursor
language plpgsql immutable as $$
begin
    cursor.due_ats := earlier.due_ats;
    cursor.ids := earlier.ids;
    return cursor;
end $$;

-- Adds a queue's parked jobs to those `picked` from its line, and keeps the `wanted` jobs that come first.
--
-- `taken` collects the ids of the jobs that start under a limit. If the payloads fill `max_bytes`, `wanted`
-- is lowered to the number kept. `in_turn` and `bytes` are set only if some of the jobs have tenants.
create or replace function pgsquehub._pick_parked(
    inout cursor pgsquehub._cursor, inout picked tid[], inout taken bigint[], inout wanted integer,
    max_limited integer, ahead integer, max_bytes bigint, now timestamptz,
    out in_turn bigint[], out bytes bigint, out retry_at timestamptz
)
language plpgsql as $$
declare
    tenants record;
    live record;
    limited record;
    turns record;
    has_tenants boolean;
    is_exact boolean := true;
begin
    if exists (select from pgsquehub.queue_pauses p where p.queue = cursor.queue) then
        return;
    end if;
    if cursor.tenant_heads is not null then
        tenants := pgsquehub._pick_tenants(cursor, wanted, now);
        cursor := tenants.cursor;
        if tenants.ids is null then -- someone else has locked them all, and may yet leave them
            retry_at := now + interval '50 ms';
        else
            live := pgsquehub._end_expired(tenants.picked, now);
            -- With nothing to merge, the jobs are already in turn. Stopping here saves a fifth of the
            -- server's time.
            if picked = '{}' and cursor.has_limits is not true and live.retry_at is null
                and live.bytes > max_bytes is not true
            then
                perform pgsquehub._record_turn(cursor.queue, 0, priority, tenant) from unnest(tenants.lasts);
                picked := tenants.picked;
                in_turn := tenants.ids;
                bytes := live.bytes;
                return;
            end if;
            picked := picked || live.places;
            has_tenants := live.has_tenants;
            retry_at := live.retry_at;
        end if;
    end if;
    if cursor.has_limits and cardinality(taken) < max_limited then
        limited := pgsquehub._pick_limited(cursor, picked, taken, wanted, max_limited, now, has_tenants);
        cursor := limited.cursor;
        picked := limited.picked;
        taken := limited.taken;
        has_tenants := limited.has_tenants;
        is_exact := limited.is_exact;
        retry_at := least(retry_at, limited.retry_at);
    end if;
    if has_tenants then
        turns := pgsquehub._take_turns(cursor.queue, picked, wanted, ahead, max_bytes, is_exact);
        if cardinality(turns.picked) < least(wanted, cardinality(picked)) then
            wanted := cardinality(turns.picked);
            retry_at := now;
        end if;
        picked := turns.picked;
        in_turn := turns.ids;
        bytes := turns.bytes;
    end if;
end $$;

-- Picks from each queue in order, until it has `max_jobs`. The last `ahead` of those have no free slot yet,
-- and are left out as far as the payloads would exceed `max_bytes`. It returns:
--
--   picked       the places of the rows
--   jobs         how many jobs those are
--   visited      the cursors of the queues that it looked at
--   retry_at     when to call again, if it had to leave some jobs
--   has_limited  whether a limit may let a job start
--   in_turn      the ids of the jobs that start in the order of their tenants' turns, in that order
create or replace function pgsquehub._pick(
    cursors pgsquehub._cursor[], max_jobs integer, max_limited integer, ahead integer, max_bytes bigint,
    may_recover boolean, now timestamptz,
    out picked tid[], out jobs integer, out visited pgsquehub._cursor[], out retry_at timestamptz,
    out has_limited boolean, out in_turn bigint[]
)
language plpgsql as $$
declare
    cursor pgsquehub._cursor;
    line record;
    parked record;
    found_here tid[];
    taken bigint[] := '{}'; -- the jobs parked under limits among those picked
    wanted integer := max_jobs;
    has_recovered boolean;
begin
    picked := '{}';
    foreach cursor in array cursors loop
        line := pgsquehub._pick_from_line(cursor, wanted, may_recover, now);
        found_here := line.picked;
        has_recovered := has_recovered or line.has_recovered;
        retry_at := least(retry_at, line.retry_at);
        if line.bytes > max_bytes and wanted - cardinality(found_here) < ahead then
            -- The cursor stays where it was, before the jobs that are left out.
            found_here := pgsquehub._first_that_fit(found_here, max_bytes, wanted - ahead);
            line.cursor := pgsquehub._rewound_to(line.cursor, cursor);
            ahead := ahead - (wanted - cardinality(found_here));
            wanted := cardinality(found_here);
            retry_at := now;
        end if;
        cursor := line.cursor;

        if cursor.has_limits is not true and found_here = '{}' then -- so a new limited job needs no sweep
            cursor.has_limits := exists (select from pgsquehub._first_event(cursor.queue, now - interval '1s'));
            cursor.has_parked := cursor.has_parked or cursor.has_limits;
        end if;
        if cursor.has_parked and wanted > 0 then
            parked := pgsquehub._pick_parked(
                cursor, found_here, taken, wanted, max_limited, ahead, max_bytes, now
            );
            cursor := parked.cursor;
            found_here := parked.picked;
            taken := parked.taken;
            wanted := parked.wanted;
            in_turn := in_turn || parked.in_turn;
            line.bytes := coalesce(parked.bytes, line.bytes);
            retry_at := least(retry_at, parked.retry_at);
        end if;
        max_bytes := max_bytes - line.bytes;
        if cursor.has_limits and has_limited is not true then
            has_limited := taken <> '{}' or pgsquehub._may_offer(cursor, now);
        end if;
        picked := picked || found_here;
        visited := visited || cursor;
        wanted := wanted - cardinality(found_here);
        exit when wanted = 0;
    end loop;

    jobs := cardinality(picked);
    if has_recovered then -- recording a loss moves the row, and its old place then matches nothing
        picked := picked || pgsquehub._count_lost(array(
            select id from pgsquehub.queue_jobs where ctid = any (picked) and token is not null
        ));
    end if;
end $$;

-- A worker's round trip: settle what has finished, confirm what is about to start, and reserve more.

-- Settles a worker's acknowledgements and other outcomes, and returns the ids whose tokens were stale.
-- `ack_compositions` are the compositions of the acknowledged jobs.
create or replace function pgsquehub._settle_for_worker(
    ack_ids bigint[], ack_places tid[], ack_tokens bigint[], ack_compositions text[], outcomes json
) returns bigint[]
language plpgsql as $$
declare
    parsed pgsquehub._outcome[];
    ids bigint[];
    has_members boolean := false;
    settled bigint[];
    stale bigint[];
begin
    if outcomes is not null then
        select array_agg(o), array_agg(o.id) into parsed, ids
        from json_populate_recordset(null::pgsquehub._outcome, outcomes) o;
    end if;
    if ids is not null or ack_compositions is not null then
        has_members := pgsquehub._lock_compositions(ids, ack_compositions);
    end if;
    if ids is not null then
        settled := pgsquehub._settle(parsed, has_members);
        if cardinality(settled) < cardinality(ids) then
            stale := array(select unnest(ids) except all select unnest(settled));
        end if;
    end if;
    if ack_ids is not null then
        stale := stale || pgsquehub._acknowledge(ack_ids, ack_places, ack_tokens, has_members);
    end if;
    return stale;
end $$;

-- The fields that only a sweep's reply has, as JSON members with a trailing comma.
create or replace function pgsquehub._sweep_fields(
    queues text[], found_jobs integer, max_jobs integer, may_recover boolean, retry_at timestamptz,
    began timestamptz, swept timestamptz
) returns text
language plpgsql as $$
declare
    wake_at timestamptz;
    idle_cost interval;
begin
    if found_jobs = 0 then
        wake_at := least(retry_at, pgsquehub._next_available_at(queues, may_recover, began));
        swept := clock_timestamp();
        idle_cost := case when pgsquehub.notify_mode() <> 'off' then swept - began end;
    elsif found_jobs < max_jobs then
        wake_at := least(retry_at, began + interval '20 ms'); -- a better estimate would delay the jobs found
    end if;
    return concat(
        '"restarts":', (select count from pgsquehub.queue_restarts), ',',
        '"sweep_cost":', date_part('epoch', swept - began), ',',
        '"idle_cost":' || date_part('epoch', idle_cost)::text || ',',
        '"wake_in":' || date_part('epoch', wake_at - began)::text || ','
    );
end $$;

-- The fields that few reservations have, as JSON members with a trailing comma. This function is PL/pgSQL,
-- and so not inlined, to spare all other reservations the cost of setting it up.
create or replace function pgsquehub._rare_fields(
    id bigint, now timestamptz, unknown_since timestamptz, lost integer, unconfirmed_try integer,
    expires_at timestamptz, steps integer
) returns text
language plpgsql stable as $$
begin
    return concat(
        '"unknown_for":' || date_part('epoch', now - unknown_since)::text || ',',
        '"expires_in":' || date_part('epoch', expires_at - now)::text || ',',
        '"lost":' || lost::text || ',',
        '"unconfirmed_try":' || unconfirmed_try::text || ',',
        case when steps > 0 then
            concat('"step_count":', steps, ',"steps":', pgsquehub._list_steps(id, 0, 50, 16000, 0), ',')
        end
    );
end $$;

-- Makes the round trip. Without `cursors`, it sweeps `queues`. Callers name the arguments, so that more can
-- be added.
--
-- The first row's `head` sums up the call, as a JSON object. Each reserved job then has a row of its own,
-- whose `head` is [id, token, attempts, job, queue, extras, "", place]. The client puts the payload in place
-- of the "". It has its own column so that a large one is read only once, as it is sent.
create or replace function pgsquehub._exchange(
    ack_ids bigint[] default null, ack_places tid[] default null, ack_tokens bigint[] default null,
    ack_compositions text[] default null, outcomes json default null,
    starting_ids bigint[] default null, starting_tokens bigint[] default null,
    queues text[] default null, cursors pgsquehub._cursor[] default null,
    max_jobs integer default 0, lease float8 default null, max_limited integer default 0,
    jobs_ahead integer default 0, max_bytes bigint default null, recover_until float8 default null,
    holder text default null, number integer default null
) returns table (head text, payload json)
language plpgsql
-- A worker has other jobs to run, so it must not wait long. It sets a blocked outcome aside, and sends it
-- later.
set lock_timeout = '500ms'
as $$
declare
    is_sweep constant boolean := cursors is null;
    now timestamptz;
    may_recover boolean;
    swept timestamptz;
    pick record;
    picked tid[] := '{}';
    turn_ids bigint[]; -- the jobs that go by their tenants' turns, sorted by id
    turns bigint[];    -- where each of those comes among them
    reserved_at timestamptz;
    until timestamptz;
begin
    -- `||` gives null if either side is null, and concat skips nulls. So a member with no value is left out.
    head := '{';
    if ack_ids is not null or outcomes is not null then
        head := concat(head, '"stale":' || to_json(
            pgsquehub._settle_for_worker(ack_ids, ack_places, ack_tokens, ack_compositions, outcomes)
        )::text || ',');
    end if;
    if starting_ids is not null then
        head := concat(
            head, '"unconfirmed":' || to_json(pgsquehub._confirm(starting_ids, starting_tokens))::text || ','
        );
    end if;

    if max_jobs > 0 then
        now := clock_timestamp();
        may_recover := pgsquehub._may_recover(recover_until);
        head := concat(head, '"lease_until":', date_part('epoch', now) + lease, ',');
        if is_sweep then
            queues := pgsquehub._queues_to_sweep(queues);
            cursors := pgsquehub._sweep(queues, greatest(max_jobs, 8), now);
            swept := clock_timestamp();
        end if;
        pick := pgsquehub._pick(cursors, max_jobs, max_limited, jobs_ahead, max_bytes, may_recover, now);
        picked := pick.picked;
        if pick.in_turn is not null then
            select array_agg(id), array_agg(turn) into turn_ids, turns
            from (select * from unnest(pick.in_turn) with ordinality listed (id, turn) order by id) sorted;
        end if;
        if pick.has_limited then
            head := head || '"has_limited":true,';
        end if;
        if is_sweep then
            cursors := pick.visited || cursors[coalesce(cardinality(pick.visited), 0) + 1:];
            head := head || pgsquehub._sweep_fields(
                queues, pick.jobs, max_jobs, may_recover, pick.retry_at, now, swept
            );
        else
            cursors := pick.visited;
            head := concat(head, '"wake_in":' || date_part('epoch', pick.retry_at - now)::text || ',');
        end if;
    end if;
    head := concat(head, '"cursors":', coalesce(to_json(cursors::text[]), '[]'), '}');
    return next;
    if picked = '{}' then
        return;
    end if;

    reserved_at := clock_timestamp();
    until := reserved_at + lease * interval '1 second';
    return query
    with taken as (
        update pgsquehub.queue_jobs j
        -- Tokens are random, so that none repeats even after a failover that loses commits.
        set token = 1 + (random() * 9e15)::bigint,
            lease_until = until,
            started_at = reserved_at,
            progress = null,
            attempts = attempts + 1,
            parked = false,
            holds_slot = limit_id is not null,
            worker = holder,
            exchange_number = number,
            ahead = holder is not null and (jobs_ahead > 0 or lost is not null)
        where ctid = any (picked)
        returning priority, due_at, id, j.payload, concat(
            '[', id, ',', token, ',', attempts, ',', to_json(job), ',"', queue, '",',
            case when num_nonnulls(options, composition_id, limit_id, unknown_since, lost, expires_at, steps) = 0
            then 'null' else concat(
                '{', '"options":' || options::text || ',',
                '"composition_id":"' || composition_id || '",',
                case when num_nonnulls(unknown_since, lost, expires_at, steps) > 0 then
                    pgsquehub._rare_fields(id, reserved_at, unknown_since, lost, unconfirmed_try, expires_at, steps)
                end,
                '"limited":', holds_slot::text, '}'
            ) end,
            ',"","', ctid, '"]'
        ) as head
    )
    select t.head, t.payload from taken t
    order by t.priority desc,
        case when pgsquehub._is_among(t.id, turn_ids) then turns[width_bucket(t.id, turn_ids)] end,
        t.due_at, t.id;
end $$;

call pgsquehub._pin_plans('pgsquehub._exchange');

-- The public functions for consuming jobs from SQL. Each is a thin wrapper around what the worker calls.

create or replace function pgsquehub.reserve(
    queue text default 'default', max_jobs integer default 1, lease interval default '60 seconds'
) returns table (id bigint, token bigint, job text, payload json, attempts integer)
language plpgsql as $$
declare
    heads text[];
    ids bigint[];
begin
    perform
        pgsquehub._require(max_jobs >= 0, 'max_jobs must not be negative'),
        pgsquehub._require(pgsquehub._checked_seconds(lease, 'lease') > 0, 'lease must not be null');
    loop
        heads := array(select head from pgsquehub._exchange(
            queues => array[pgsquehub._checked_queue(queue)], max_jobs => max_jobs, max_limited => max_jobs,
            lease => date_part('epoch', lease)
        ));
        -- An exchange that has many jobs to park stops short, and asks to be called again at once.
        exit when cardinality(heads) > 1 or heads[1]::json ->> 'wake_in' is distinct from '0';
    end loop;

    ids := array(select substring(head from '[0-9]+')::bigint from unnest(heads[2:]) head);
    -- About one job in a thousand brings on maintenance, which so keeps pace with the work. It is never certain to,
    -- or a consumer whose statement_timeout cuts it short would fail on the same jobs again and again.
    if random() < least(cardinality(ids) / 1000.0, 0.5) then
        perform pgsquehub._maintain_without_workers(max_rows => 5000 + 4 * cardinality(ids));
    end if;

    return query
    select j.id, j.token, j.job, j.payload, j.attempts
    from unnest(ids) with ordinality taken (id, place)
    join pgsquehub.queue_jobs j on j.id = any (array[taken.id])
    order by taken.place;
end $$;

comment on function pgsquehub.reserve is 'Take up to max_jobs due jobs, each with a new token and a lease.';

create or replace function pgsquehub.renew(id bigint, token bigint, lease interval default '60 seconds')
returns boolean
language plpgsql as $$
declare
    seconds constant float8 := pgsquehub._checked_seconds(lease, 'lease');
begin
    perform pgsquehub._require(seconds > 0, 'lease must not be null');
    -- Wait for a locked row, which _renew would leave for next time.
    perform from pgsquehub.queue_jobs j where j.id = renew.id and j.token = renew.token for update;
    return (pgsquehub._renew(array[id], array[token], seconds)).lost = '{}';
end $$;

comment on function pgsquehub.renew is 'Make the lease end this long from now. False if the token is stale.';

create or replace function pgsquehub.should_run(id bigint, token bigint) returns boolean
language plpgsql as $$
declare
    cancelled boolean;
begin
    select j.cancel_requested into cancelled from pgsquehub.queue_jobs j
    where j.id = should_run.id and j.token = should_run.token;
    if cancelled then
        perform pgsquehub._settle(array[pgsquehub._outcome_of(id, token, 'skip')]);
    end if;
    return cancelled is false;
end $$;

comment on function pgsquehub.should_run is
    'False if the token is stale, or if the job or its composition is cancelled, which also settles it.';

create or replace function pgsquehub.ack(
    id bigint, token bigint, result json default null, keep_result interval default '1 day'
) returns boolean
language plpgsql as $$
declare
    seconds constant float8 := case
        when result is not null then pgsquehub._checked_seconds(keep_result, 'keep_result')
    end;
begin
    return pgsquehub._settle(array[
        pgsquehub._outcome_of(id, token, 'ack', result => result::text, keep_result => seconds)
    ]) <> '{}';
end $$;

comment on function pgsquehub.ack is 'The job succeeded: delete it. False if the token is stale.';

create or replace function pgsquehub.release(id bigint, token bigint, delay interval default '0') returns boolean
language plpgsql as $$
declare
    seconds constant float8 := pgsquehub._checked_seconds(delay, 'delay', may_be_zero => true);
begin
    return pgsquehub._settle(array[pgsquehub._outcome_of(id, token, 'release', delay => seconds)]) <> '{}';
end $$;

comment on function pgsquehub.release is 'Put the job back, due after the delay. False if the token is stale.';

create or replace function pgsquehub.fail(id bigint, token bigint, error text default '', error_type text default 'Error')
returns boolean
language plpgsql as $$
begin
    return pgsquehub._settle(array[pgsquehub._outcome_of(
        id, token, 'fail', error_type => left(error_type, 200), message => left(error, 4000)
    )]) <> '{}';
end $$;

comment on function pgsquehub.fail is 'Move the job to the failed jobs. False if the token is stale.';

call pgsquehub._pin_plans('pgsquehub.reserve', 'pgsquehub.renew', 'pgsquehub.should_run');

create or replace function pgsquehub.job_result(id bigint, out state text, out result json, out message text)
language plpgsql as $$
begin
    -- This is one statement, or a job on its way from one table to another could be seen in neither.
    select seen.* into state, result, message
    from (
        select 'pending', null::json, null::text from pgsquehub.queue_jobs j where j.id = job_result.id
        union all
        select r.state, r.result, r.message from pgsquehub.queue_results r
        where r.job_id = job_result.id and r.expires_at > clock_timestamp()
        union all
        select 'failed', null, f.error_type from pgsquehub.queue_failed_jobs f where f.id = job_result.id
    ) seen;
    state := coalesce(state, 'unknown');
end $$;

comment on function pgsquehub.job_result is
    'Whether a job is pending, succeeded (with its kept result), failed, cancelled or unknown.';

call pgsquehub._pin_plans('pgsquehub.job_result');

-- Failed jobs: listing, retrying and forgetting them.

create or replace view pgsquehub.failed_jobs as
select id, job, queue, payload, attempts, error_type, message, traceback, failed_at, composition_id
from pgsquehub.queue_failed_jobs
order by failed_at desc, id desc;

comment on view pgsquehub.failed_jobs is 'Jobs that ran out of tries, newest first.';

-- Returns the errors of a failed job's tries. One that failed before revision 0003 has only its last.
create or replace function pgsquehub._errors_of(failed pgsquehub.queue_failed_jobs) returns jsonb
language sql stable as $$
    select coalesce(failed.errors, jsonb_build_array(
        pgsquehub._try_error(failed.attempts, failed.error_type, failed.message, failed.failed_at, null, null)
    ))
$$;

-- Stores the jobs that retry failed ones, and returns the id of the job that stands for each.
create or replace function pgsquehub._store_retries(jobs pgsquehub._new_job[]) returns bigint[]
language plpgsql as $$
declare
    stored_ids bigint[] := pgsquehub._store_unless_superseded(jobs);
    without_keys pgsquehub._new_job[] := '{}';
    job pgsquehub._new_job;
    place integer := 0;
begin
    foreach job in array coalesce(jobs, '{}') loop
        place := place + 1;
        continue when stored_ids[place] = job.id;
        if job."unique" is not null then
            -- Another job has taken its unique key. A retry must not lose a job, so it is stored without the key.
            job."unique" := null;
            without_keys := without_keys || job;
            stored_ids[place] := job.id;
        else
            -- A newer job with its debounce key stands for it.
            update pgsquehub.queue_history h set details.retried_as = stored_ids[place]
            where h.ids is null and h.id = (pgsquehub._extras_in(job.options) -> 'retry_of')::bigint;
        end if;
    end loop;
    perform pgsquehub._store(without_keys);
    return stored_ids;
end $$;

-- Replaces failed jobs with new ones, in the order given, and returns the new ids. A new job is in no composition.
-- The failed ones move to the history.
create or replace function pgsquehub._retry(failed_ids bigint[]) returns bigint[]
language plpgsql as $$
declare
    jobs pgsquehub._new_job[];
    forgotten pgsquehub._tagged[];
    old_ids bigint[];
    step_counts integer[];
    ids bigint[];
    sorted_ids bigint[];
    places bigint[];
begin
    -- A binary search in these finds each job's place. A join could be planned as a nested loop.
    select array_agg(id order by id, place), array_agg(place order by id, place) into sorted_ids, places
    from unnest(failed_ids) with ordinality given (id, place);

    with gone as (
        delete from pgsquehub.queue_failed_jobs where id = any (failed_ids)
        returning id, failed_at, attempts, priority, queue, job, payload, options, keep_result, unique_digest,
            limit_rule, composition_id, dispatched_at, due_at, started_at, worker, tags, progress,
            keep_payload, retry_of, tenant, debounce_digest, steps,
            pgsquehub._errors_of(queue_failed_jobs) as errors
    ), retried as materialized (
        select *, nextval('pgsquehub.job_ids') as new_id
        from (select * from gone order by places[width_bucket(id, sorted_ids)]) in_order
    ), remembered as (
        insert into pgsquehub.queue_history (
            ordinal, id, recorded_at, state, queue, job, attempts, priority, worker, composition_id,
            dispatched_at, due_at, started_at, tenants, details
        )
        select nextval('pgsquehub.history_ordinals'), id, clock_timestamp(), 'failed', queue, job, attempts,
            priority, worker, composition_id, dispatched_at, coalesce(due_at, failed_at), started_at,
            case when tenant is not null then array[tenant] end, (
                tags, errors, progress, case when keep_payload then payload::text end,
                retry_of, new_id, failed_at, null, null
            )::pgsquehub._details
        from retried where pgsquehub._keeps_history()
    )
    select
        array_agg(pgsquehub._new_job_of(
            id => f.new_id, job => f.job, payload => f.payload::text, queue => f.queue,
            priority => f.priority,
            options => pgsquehub._with_extras(f.options::text, jsonb_build_object(
                'tags', f.tags, 'keep_payload', f.keep_payload, 'retry_of', f.id, 'tenant', f.tenant,
                'debounce', case when f.debounce_digest is not null
                    then jsonb_build_object('key', f.debounce_digest, 'wait', 0)
                end
            )),
            keep_result => f.keep_result, "limit" => f.limit_rule, "unique" => f.unique_digest
        )),
        array_agg((f.id, f.tags)::pgsquehub._tagged) filter (where not pgsquehub._keeps_history()),
        array_agg(f.id), array_agg(f.steps)
    into jobs, forgotten, old_ids, step_counts
    from retried f;

    perform pgsquehub._drop_tags(forgotten);
    ids := pgsquehub._store_retries(jobs);
    if array_remove(step_counts, null) <> '{}' then
        perform pgsquehub._pass_on_steps(old_ids, step_counts, ids);
    end if;
    return ids;
end $$;

-- Locks the oldest jobs that failed by `before`, and returns their ids.
create or replace function pgsquehub._oldest_failed(before timestamptz, max_records integer) returns bigint[]
language plpgsql as $$
begin
    return array(
        select id from pgsquehub.queue_failed_jobs where failed_at <= before
        order by failed_at, id limit max_records
        for update skip locked
    );
end $$;

-- Deletes failed jobs with their tags and steps, and returns how many there were.
create or replace function pgsquehub._forget(failed_ids bigint[]) returns bigint
language plpgsql as $$
declare
    forgotten bigint;
    tagged pgsquehub._tagged[];
    with_steps bigint[];
begin
    with gone as (delete from pgsquehub.queue_failed_jobs where id = any (failed_ids) returning id, tags, steps)
    select count(*), array_agg((id, tags)::pgsquehub._tagged) filter (where tags is not null),
        array_agg(id) filter (where steps is not null)
    into forgotten, tagged, with_steps from gone;
    perform pgsquehub._drop_tags(tagged);
    if with_steps is not null then
        perform pgsquehub._drop_steps(with_steps);
    end if;
    return forgotten;
end $$;

call pgsquehub._pin_plans('pgsquehub._retry', 'pgsquehub._oldest_failed', 'pgsquehub._forget');

create or replace function pgsquehub.retry_failed(id bigint) returns bigint
language sql
return (pgsquehub._retry(array[id]))[1];

comment on function pgsquehub.retry_failed is
    'Swap a failed job''s record for a new job with all its tries. Returns the new id, or null.';

create or replace function pgsquehub.retry_all_failed() returns bigint
language plpgsql as $$
declare
    began constant timestamptz := clock_timestamp();
    retried bigint := 0;
    in_chunk integer;
begin
    loop -- It goes in chunks, which bounds its memory.
        in_chunk := cardinality(pgsquehub._retry(pgsquehub._oldest_failed(began, 5000)));
        exit when in_chunk = 0;
        retried := retried + in_chunk;
    end loop;
    return retried;
end $$;

comment on function pgsquehub.retry_all_failed is 'Retry every failed job, oldest first. Returns how many.';

create or replace function pgsquehub.forget_failed(id bigint) returns boolean
language sql
return pgsquehub._forget(array[id]) > 0;

comment on function pgsquehub.forget_failed is 'Delete one failed job. False if there is none with this id.';

create or replace function pgsquehub._hours_ago(hours float8) returns timestamptz
language plpgsql as $$
begin
    perform pgsquehub._require(hours between 0 and 876600, 'hours must be from 0 to 100 years');
    return clock_timestamp() - hours * interval '1 hour';
end $$;

create or replace function pgsquehub.prune_failed(hours float8 default 168) returns bigint
language sql
return pgsquehub._forget(pgsquehub._oldest_failed(pgsquehub._hours_ago(hours), null));

comment on function pgsquehub.prune_failed is 'Delete failed jobs older than this. Returns how many.';

create or replace function pgsquehub.flush_failed() returns bigint
language sql
return pgsquehub.prune_failed(0);

comment on function pgsquehub.flush_failed is 'Delete every failed job. Returns how many.';

-- A manual retry never runs a debounced job's payload after a newer one.
--
-- A failed job is superseded by the next job with its key that succeeds or fails. Its retry is also left to a
-- newer job that has not ended. In both cases the retry stores nothing, and gives that job's id.

-- Records that these jobs, which have just ended, supersede the last failed job of their keys. Earlier failed
-- jobs were superseded by that one. It only inserts, so a worker never waits for a retry that is under way.
create or replace function pgsquehub._supersede_failed(jobs pgsquehub._ended[]) returns void
language plpgsql as $$
begin
    insert into pgsquehub.queue_superseded (failed_id, job_id, checked_at)
    select failed.id, ended.id, clock_timestamp()
    from unnest(jobs) ended, lateral (
        select f.id from pgsquehub.queue_failed_jobs f
        where f.debounce_digest = ended.debounce_digest and f.id <> ended.id
        order by f.failed_at desc limit 1
    ) failed
    where ended.state in ('succeeded', 'failed')
        and not exists (select from pgsquehub.queue_superseded s where s.failed_id = failed.id offset 0);
end $$;

-- The id of the job that makes this retry needless, or null. Both lookups share a snapshot, so a job that ends
-- meanwhile is found by one of them.
create or replace function pgsquehub._newer_than(failed_id bigint, digest text, now timestamptz) returns bigint
language sql stable as $$
    select coalesce(
        (select s.job_id from pgsquehub.queue_superseded s where s.failed_id = _newer_than.failed_id),
        (
            select j.id from pgsquehub.queue_debounces d
            join pgsquehub.queue_jobs j on j.id = any (array[d.job_id, d.earlier_id])
            where d.digest = _newer_than.digest
                and pgsquehub._has_expired(j.expires_at, j.lease_until, now) is not true
            order by j.id = d.job_id desc limit 1
        )
    )
$$;

-- `_store` for manual retries. One that a newer job makes needless gets that job's id.
create or replace function pgsquehub._store_unless_superseded(jobs pgsquehub._new_job[]) returns bigint[]
language plpgsql as $$
declare
    digests constant text[] := array(
        select pgsquehub._extras_in(options) -> 'debounce' ->> 'key' from unnest(jobs)
    );
    waiting bigint[];
    newer_ids bigint[];
    stored_ids bigint[];
begin
    if array_remove(digests, null) = '{}' then
        return pgsquehub._store(jobs, hold_twins => false);
    end if;

    waiting := pgsquehub._lock_debounced(digests); -- or a dispatch could come between the lookup and the store
    -- A retry would otherwise take over the id of one that has expired, which would then seem to have run.
    perform pgsquehub._expire(pgsquehub._expired_among(waiting));
    newer_ids := array(
        select pgsquehub._newer_than((pgsquehub._extras_in(options) -> 'retry_of')::bigint, digest, clock_timestamp())
        from (select (unnest(jobs)).options, unnest(digests) as digest) retry
    );
    stored_ids := pgsquehub._store(
        array(select job from (select unnest(jobs) as job, unnest(newer_ids) as newer_id) retry where newer_id is null),
        hold_twins => false
    );
    return array(
        select coalesce(id, stored_ids[count(*) filter (where id is null) over (order by place)])
        from unnest(newer_ids) with ordinality listed (id, place)
    );
end $$;

-- Looks at each row once an hour, and deletes it if its failed job is gone. Gives how many it saw.
create or replace function pgsquehub._tidy_superseded(max_rows integer, now timestamptz) returns integer
language plpgsql as $$
declare
    places constant tid[] := array(
        select ctid from pgsquehub.queue_superseded where checked_at < now - interval '1 hour'
        order by checked_at limit max_rows
        for update skip locked
    );
begin
    delete from pgsquehub.queue_superseded s
    where s.ctid = any (places)
        and not exists (select from pgsquehub.queue_failed_jobs f where f.id = s.failed_id offset 0);
    update pgsquehub.queue_superseded set checked_at = now where ctid = any (places);
    return cardinality(places);
end $$;

-- Schedules that are declared in code. Each worker declares its application's, and tries to fire each of their ticks.
-- These functions see to it that a tick fires once.

-- Whether two rows are versions of one schedule. They are if they send the same job to the same queue, and
-- either one application declares both, as in a deploy, or nothing but the application's name differs.
create or replace function pgsquehub._are_versions(one pgsquehub.queue_schedules, other pgsquehub.queue_schedules)
returns boolean
language sql immutable
return (one.name, one.job, one.queue) = (other.name, other.job, other.queue) and (
    one.application = other.application
    or (one.cron, one.timezone) = (other.cron, other.timezone) and (one.digest = other.digest) is not false
);

-- Whether a row fires each tick once together with the one that a worker has `declared`. Its versions do. So does a
-- row of that name and application whose job the worker could run, since a deploy may change the job or the queue.
-- Separate applications that happen to have one name cannot run each other's jobs, and so each keeps its ticks.
create or replace function pgsquehub._shares_ticks(
    stored pgsquehub.queue_schedules, declared pgsquehub.queue_schedules, worker jsonb
) returns boolean
language sql immutable
return stored.name = declared.name and (
    pgsquehub._are_versions(stored, declared)
    or stored.application = declared.application
        and worker -> 'known_jobs' ? stored.job and worker -> 'served_queues' ? stored.queue
);

-- Whether no worker declares a schedule any more. A live worker declares it every 30 seconds, and at each tick.
create or replace function pgsquehub._is_stale(schedule pgsquehub.queue_schedules) returns boolean
language sql volatile
return least(schedule.seen_at + interval '30 s', schedule.next_at) + interval '30 s' < clock_timestamp();

-- Whether a schedule has been removed: its application has run without it, and no older worker still declares it.
create or replace function pgsquehub._is_retired(schedule pgsquehub.queue_schedules) returns boolean
language sql volatile
return schedule.dropped and pgsquehub._is_stale(schedule);

-- Turns a worker's declaration into a row of queue_schedules.
create or replace function pgsquehub._declared_schedule(declaring text, schedule json) returns pgsquehub.queue_schedules
language plpgsql as $$
declare
    declared pgsquehub.queue_schedules;
begin
    select s.name, s.cron, s.timezone, s.job, s.queue, s.digest, to_timestamp(s.next_at)
    into declared.name, declared.cron, declared.timezone, declared.job, declared.queue, declared.digest,
        declared.next_at
    from json_to_record(schedule)
        s (name text, cron text, timezone text, job text, queue text, digest text, next_at float8);
    declared.application := declaring;
    if json_typeof(schedule -> 'new_job') = 'object' then
        declared.new_job := json_populate_record(null::pgsquehub._new_job, schedule -> 'new_job');
    end if;
    return declared;
end $$;

-- Whether two rows have the same primary key.
create or replace function pgsquehub._has_same_key(stored pgsquehub.queue_schedules, declared pgsquehub.queue_schedules)
returns boolean
language sql immutable
return (stored.name, stored.application, stored.job, stored.queue, stored.cron, stored.timezone)
    = (declared.name, declared.application, declared.job, declared.queue, declared.cron, declared.timezone);

-- Stores one schedule, deletes its stale versions, and returns its next tick.
create or replace function pgsquehub._declare_schedule(declared pgsquehub.queue_schedules) returns timestamptz
language plpgsql as $$
declare
    now constant timestamptz := clock_timestamp();
    tick timestamptz;
begin
    select s.next_at into tick from pgsquehub.queue_schedules s where pgsquehub._has_same_key(s, declared);
    if found then
        -- Many workers declare at each tick, and one write in ten seconds is enough.
        update pgsquehub.queue_schedules
        set digest = declared.digest, new_job = declared.new_job, seen_at = now, dropped = false
        where ctid = any (array(
            select ctid from pgsquehub.queue_schedules s
            where pgsquehub._has_same_key(s, declared)
                and (dropped or seen_at < now - interval '10 s' or digest is distinct from declared.digest)
            for update skip locked
        ));
    else
        -- A new row takes over its predecessor's next tick, which a deploy could otherwise miss. A predecessor has
        -- the same ticks. It is another version, or the application's own row from before its job or queue changed.
        insert into pgsquehub.queue_schedules (
            name, application, cron, timezone, job, queue, digest, new_job, seen_at, next_at, last_run_at, last_job_id
        )
        select declared.name, declared.application, declared.cron, declared.timezone, declared.job,
            declared.queue, declared.digest, declared.new_job, now, coalesce(max(s.next_at), declared.next_at),
            max(s.last_run_at), max(s.last_job_id)
        from pgsquehub.queue_schedules s
        where (s.name, s.cron, s.timezone) = (declared.name, declared.cron, declared.timezone) and (
            pgsquehub._are_versions(s, declared)
            or s.application in (declared.application, '') and (s.digest = declared.digest) is not false
        )
        returning next_at into tick;
    end if;

    delete from pgsquehub.queue_schedules where ctid = any (array(
        select ctid from pgsquehub.queue_schedules s
        where pgsquehub._are_versions(s, declared) and not pgsquehub._has_same_key(s, declared)
            and pgsquehub._is_stale(s)
        for update skip locked
    ));
    return tick;
end $$;

-- Declares all of an application's schedules, and returns the next tick of each as a Unix time. It skips locked rows,
-- since a tick's dispatch may have to wait for a unique key, and that must not hold up other schedules.
create or replace function pgsquehub._declare_schedules(declaring text, schedules json) returns float8[]
language plpgsql as $$
declare
    declared constant pgsquehub.queue_schedules[] := array(
        select pgsquehub._declared_schedule(declaring, s) from json_array_elements(schedules) s
    );
begin
    perform pg_advisory_xact_lock(7370837, -1); -- Workers that start together would otherwise insert the same row.
    -- Rows from release 0.1.0 may name no application, and so could be anyone's.
    update pgsquehub.queue_schedules set dropped = true where ctid = any (array(
        select ctid from pgsquehub.queue_schedules s
        where application in (declaring, '') and not dropped
            and (s.name, s.job, s.queue, s.cron, s.timezone) not in (
                select d.name, d.job, d.queue, d.cron, d.timezone from unnest(declared) d
            )
        for update skip locked
    ));
    return array(select date_part('epoch', pgsquehub._declare_schedule(d)) from unnest(declared) d);
end $$;

-- Fires a tick, and returns its job's id. It returns null if the tick has fired already, or the schedule is paused or
-- overridden. If it would have to wait for a lock, such as a unique key's, it returns null and leaves the tick due.
create or replace function pgsquehub._fire_schedule(declaring text, schedule json, tick float8) returns bigint
language plpgsql set lock_timeout = '50ms' as $$
declare
    declared constant pgsquehub.queue_schedules := pgsquehub._declared_schedule(declaring, schedule);
    worker constant jsonb := jsonb_build_object(
        'known_jobs', schedule -> 'known_jobs', 'served_queues', schedule -> 'served_queues'
    );
    job_id bigint;
begin
    -- All versions are locked, so that each sees whether another has fired.
    perform from pgsquehub.queue_schedules s where pgsquehub._shares_ticks(s, declared, worker)
    order by application, job, queue, cron, timezone for update;

    update pgsquehub.queue_schedules s set next_at = declared.next_at
    where pgsquehub._has_same_key(s, declared) and next_at = to_timestamp(tick) and next_at <= clock_timestamp();
    if not found or exists (
        select from pgsquehub.queue_schedules s
        where pgsquehub._shares_ticks(s, declared, worker) and fired_at >= to_timestamp(tick)
        union all
        select from pgsquehub.queue_schedule_pauses p
        where p.name = declared.name and p.resumed_at < to_timestamp(tick) is not true
        union all
        select from pgsquehub.queue_stored_schedules s where s.name = declared.name
    ) then
        return null;
    end if;
    job_id := (pgsquehub._store(array[declared.new_job], hold_twins => false))[1];
    update pgsquehub.queue_schedules s
    set fired_at = clock_timestamp(), last_run_at = clock_timestamp(), last_job_id = job_id
    where pgsquehub._shares_ticks(s, declared, worker);
    return job_id;
exception when lock_not_available then
    return null;
end $$;

-- Deletes the schedules that were removed from the code 30 days ago, and returns how many. The last row of a name
-- takes that name's pause with it.
create or replace function pgsquehub._tidy_schedules(now timestamptz) returns integer
language plpgsql as $$
declare
    names text[];
begin
    with gone as (
        delete from pgsquehub.queue_schedules where dropped and next_at < now - interval '30 days'
        returning name
    )
    select coalesce(array_agg(name), '{}') into names from gone;
    delete from pgsquehub.queue_schedule_pauses p
    where p.name = any (names) and not exists (select from pgsquehub.queue_schedules s where s.name = p.name);
    return cardinality(names);
end $$;

call pgsquehub._pin_plans('pgsquehub._declare_schedule', 'pgsquehub._fire_schedule');

-- The checks of save_schedule's arguments. A few bad cron expressions and time zones pass them. The worker that
-- then cannot read one sets the schedule's `error`.

create or replace function pgsquehub._checked_schedule_name(name text) returns text
language plpgsql as $$
begin
    name := btrim(name);
    perform pgsquehub._require(
        name ~ '^[^[:cntrl:][:space:]]{1,200}$', 'a schedule name is 1 to 200 printable characters, without spaces'
    );
    return name;
end $$;

-- Whether a term of a field's list, in lower case, is well formed and within the field's range.
create or replace function pgsquehub._is_cron_term(term text, field text, low integer, high integer, words text[])
returns boolean
language plpgsql immutable as $$
declare
    is_weekday constant boolean := field = 'day-of-week';
    bound text;
begin
    if term = '*' then
        return true;
    elsif field = 'day-of-month' and term in ('?', 'l', 'lw') then -- These are any day, the last, and the last weekday.
        return true;
    elsif is_weekday and term ~ '^(\?|[0-7]l)$' then -- 5l is the month's last Friday.
        return true;
    elsif term !~ '^(\*|\w+(-\w+)?)(/[0-9]{1,9})?$' and not (is_weekday and term ~ '^\w+#[1-5]$') then
        return false;
    elsif nullif(split_part(term, '/', 2), '')::integer not between 1 and high - low + 1 then
        return false;
    end if;
    foreach bound in array string_to_array(split_part(split_part(term, '/', 1), '#', 1), '-') loop
        if bound ~ '^[0-9]{1,9}$' then
            if bound::integer not between low and high then
                return false;
            end if;
        elsif bound <> '*' and not exists (
            select from unnest(words) word where length(bound) >= 3 and starts_with(word, bound)
        ) then
            return false;
        end if;
    end loop;
    return true;
end $$;

-- Returns a cron expression without stray spaces, or the one that a shorthand stands for.
create or replace function pgsquehub._checked_cron(given text) returns text
language plpgsql as $$
declare
    refusal constant text := format('bad cron expression %L: ', left(given, 100));
    shorthands constant jsonb := '{
        "@minutely": "* * * * *", "@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *",
        "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *", "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *"
    }';
    -- People paste expressions with quotes around them, and with spaces in their lists and ranges.
    unquoted constant text := btrim(regexp_replace(given, '\s+', ' ', 'g'), ' ''"');
    cron constant text := regexp_replace(unquoted, ' ?([,-]) ?', '\1', 'g');
    lowered constant text := lower(cron collate "C");
    parts text[] := string_to_array(lowered, ' ');
    bad_field text;
begin
    if shorthands ? lowered then
        return shorthands ->> lowered;
    end if;
    perform pgsquehub._require(
        cardinality(parts) in (5, 6),
        refusal || 'it needs five fields, or six with seconds in front, or a shorthand such as @daily'
    );
    if cardinality(parts) = 5 then
        parts := array['0'] || parts;
    end if;

    select field into bad_field
    from (values
        (1, 'second', 0, 59, '{}'::text[]), (2, 'minute', 0, 59, '{}'), (3, 'hour', 0, 23, '{}'),
        (4, 'day-of-month', 1, 31, '{}'),
        (5, 'month', 1, 12, '{january, february, march, april, may, june, july, august, september, october,
            november, december}'),
        (6, 'day-of-week', 0, 7, '{sunday, monday, tuesday, wednesday, thursday, friday, saturday}')
    ) fields (place, field, low, high, words), string_to_table(parts[place], ',') term
    where not pgsquehub._is_cron_term(term, field, low, high, words);
    perform
        pgsquehub._require(bad_field is null, concat(refusal, 'see its ', bad_field, ' field')),
        pgsquehub._require(
            lowered !~ ' (30 (0?2|feb\w*)|31 (0?[2469]|11|(feb|apr|jun|sep|nov)\w*)) [*?]$',
            refusal || 'it never fires'
        );
    return cron;
end $$;

-- Returns a time zone's name in its proper case. Setting the zone is far quicker than reading pg_timezone_names,
-- and the function's SET clause puts the caller's zone back.
create or replace function pgsquehub._checked_timezone(given text) returns text
language plpgsql set timezone = 'UTC' as $$
begin
    -- PostgreSQL also takes offsets such as UTC+3, which it reads as three hours behind UTC.
    perform pgsquehub._require(btrim(given) ~* '^([a-z][a-z/_-]*|etc/gmt[+-](1[0-4]|[0-9]))$', 'not a name');
    return set_config('timezone', btrim(given), true);
exception when invalid_parameter_value then
    raise invalid_parameter_value using
        message = format('unknown time zone %L; use a name such as %L', left(given, 100), 'Europe/Paris');
end $$;

-- Returns an interval as the column `cron` spells it.
create or replace function pgsquehub._checked_every(duration interval) returns text
language plpgsql as $$
begin
    perform
        pgsquehub._require(date_trunc('month', duration) = '0', 'months differ in length, so use cron for them'),
        pgsquehub._require(pgsquehub._checked_seconds(duration, 'every') >= 0.1, 'every must be at least 0.1 seconds');
    return format('@every %sms', round(extract(epoch from duration) * 1000));
end $$;

-- Returns the interval that the column `cron` holds, or null if it holds a cron expression.
create or replace function pgsquehub._interval_in(cron text) returns interval
language sql immutable
return substring(cron from '^@every ([0-9]+)ms$')::float8 * interval '1 millisecond';

-- Firing stored schedules. A worker takes some that are due, works out their following ticks, and fires them.

-- Returns some schedules that are due, and hides them from other workers for a second, so that workers share the
-- work. That is only a hint. It is _fire_stored_schedules that makes a tick fire once.
create or replace function pgsquehub._take_due_schedules(max_rows integer, until float8) returns json
language plpgsql as $$
declare
    now constant timestamptz := clock_timestamp();
    names constant text[] := array(
        select name from pgsquehub.queue_stored_schedules where look_at <= least(now, to_timestamp(until))
        order by look_at limit max_rows
        for update skip locked
    );
    due json := '[]';
begin
    if names <> '{}' then
        with taken as (
            update pgsquehub.queue_stored_schedules set look_at = now + interval '1 second'
            where name = any (names)
            returning name, cron, timezone, error,
                date_part('epoch', starts_at) as starts_at, date_part('epoch', next_at) as next_at
        )
        select json_agg(taken) into due from taken;
    end if;
    return json_build_object('now', date_part('epoch', now), 'schedules', due, 'look_at', (
        select date_part('epoch', look_at) from pgsquehub.queue_stored_schedules where look_at > now
        order by look_at limit 1
    ));
end $$;

-- Dispatches the jobs of schedules that this transaction has locked, and moves them on to their
-- `next_ticks`. It returns the jobs' ids by the schedules' names.
--
-- If that fails or would have to wait, it tries each half, so that the schedule to blame holds up no other.
-- Those that it has no time for are left to the next call.
create or replace function pgsquehub._dispatch_ticks(names text[], next_ticks jsonb, deadline timestamptz) returns jsonb
language plpgsql set lock_timeout = '5ms' as $$
declare
    half constant integer := cardinality(names) / 2;
    new_jobs pgsquehub._new_job[];
    job_ids jsonb;
begin
    if names = '{}' then
        return '{}';
    end if;
    new_jobs := array(
        select (select s.new_job from pgsquehub.queue_stored_schedules s where s.name = given)
        from unnest(names) given
    );
    select jsonb_object_agg(name, id) into job_ids
    from unnest(names, pgsquehub._store(new_jobs, hold_twins => false)) fired (name, id);
    update pgsquehub.queue_stored_schedules
    set next_at = to_timestamp((next_ticks -> name)::float8), look_at = to_timestamp((next_ticks -> name)::float8),
        error = null, last_run_at = clock_timestamp(), last_job_id = (job_ids -> name)::bigint
    where name = any (names);
    return job_ids;
exception when others then
    if half = 0 then
        update pgsquehub.queue_stored_schedules
        set error = case sqlstate
            when '55P03' then 'its job is waiting for a transaction that holds its key, or another lock'
            else 'its job could not be stored: ' || left(sqlerrm, 500)
        end
        where name = names[1];
        return '{}';
    end if;
    job_ids := pgsquehub._dispatch_ticks(names[:half], next_ticks, deadline);
    if clock_timestamp() < deadline then
        return job_ids || pgsquehub._dispatch_ticks(names[half + 1:], next_ticks, deadline);
    end if;
    update pgsquehub.queue_stored_schedules set look_at = clock_timestamp() where name = any (names[half + 1:]);
    return job_ids;
end $$;

-- Fires the ticks that a worker has worked out, and returns the jobs' ids by the schedules' names. It skips a schedule
-- that is locked, or that has been fired, paused or changed since the worker took it.
create or replace function pgsquehub._fire_stored_schedules(ticks json) returns jsonb
language plpgsql as $$
declare
    deadline constant timestamptz := clock_timestamp() + interval '200 ms';
    locked record;
begin
    select jsonb_object_agg(t.name, t.following) as next_ticks,
        jsonb_object_agg(t.name, t.error) filter (where not t.fires) as errors,
        coalesce(array_agg(t.name) filter (where not t.fires), '{}') as not_due,
        coalesce(array_agg(t.name) filter (where t.fires and not s.has_key), '{}') as without_keys,
        coalesce(array_agg(t.name) filter (where t.fires and s.has_key), '{}') as with_keys
    into locked
    from json_to_recordset(ticks)
        t (name text, starts_at float8, next_at float8, following float8, fires boolean, error text),
        lateral (
            select (s.new_job)."unique" is not null
                or pgsquehub._extras_in((s.new_job).options) ? 'debounce' is true as has_key
            from pgsquehub.queue_stored_schedules s
            where s.name = t.name and s.starts_at = to_timestamp(t.starts_at)
                and s.next_at = to_timestamp(t.next_at)
                and num_nulls(s.look_at) = 0 -- With IS NOT NULL, the plan could scan the index on look_at.
            for update skip locked
        ) s;

    update pgsquehub.queue_stored_schedules
    set error = locked.errors ->> name, look_at = to_timestamp((locked.next_ticks -> name)::float8),
        next_at = case when locked.errors ->> name is null
            then to_timestamp((locked.next_ticks -> name)::float8) else next_at
        end
    where name = any (locked.not_due);
    -- Only a job with a key can make a dispatch wait, so the others go first, in a call of their own.
    return pgsquehub._dispatch_ticks(locked.without_keys, locked.next_ticks, deadline)
        || pgsquehub._dispatch_ticks(locked.with_keys, locked.next_ticks, deadline);
end $$;

call pgsquehub._pin_plans('pgsquehub._take_due_schedules', 'pgsquehub._fire_stored_schedules');

-- Saving, changing, pausing, running and deleting schedules. These return an outcome where the public functions
-- raise an error, so that a Python caller's transaction is not aborted.

create or replace function pgsquehub._is_declared(schedule text) returns boolean
language sql volatile
return exists (select from pgsquehub.queue_schedules s where s.name = schedule and not pgsquehub._is_retired(s));

create or replace function pgsquehub._why_not_stored(schedule text) returns text
language sql volatile
return case when pgsquehub._is_declared(schedule) then 'declared' else 'unknown' end;

-- Creates or replaces a stored schedule, and returns whether that changed anything. A new one starts out paused if a
-- declared schedule of its name is.
create or replace function pgsquehub._save_schedule(schedule text, new_cron text, zone text, job pgsquehub._new_job)
returns boolean
language plpgsql as $$
declare
    now constant timestamptz := clock_timestamp();
    first_at constant timestamptz := now + coalesce(pgsquehub._interval_in(new_cron), '0');
begin
    -- Applications save the same schedule at each start. That must take no lock, which would hold up a tick.
    perform from pgsquehub.queue_stored_schedules
    where name = schedule and (cron, timezone) = (new_cron, zone) and new_job = job;
    if found then
        return false;
    end if;
    insert into pgsquehub.queue_stored_schedules as old (name, cron, timezone, new_job, starts_at, next_at, look_at)
    values (schedule, new_cron, zone, job, now, first_at, (
        select first_at where not exists (
            select from pgsquehub.queue_schedule_pauses where name = schedule and resumed_at is null
        )
    ))
    on conflict (name) do update
    set (cron, timezone, new_job, error, starts_at, next_at, look_at) = (
        select new_cron, zone, job, case when has_same_ticks then old.error end,
            case when has_same_ticks then old.starts_at else now end,
            case when has_same_ticks then old.next_at else first_at end,
            case when has_same_ticks or old.look_at is null then old.look_at else first_at end
        from (select (old.cron, old.timezone) = (new_cron, zone) as has_same_ticks) compared
    );
    return true;
end $$;

-- Changes a stored schedule's ticks or payload. A null argument leaves that part as it is.
create or replace function pgsquehub._change_schedule(schedule text, new_cron text, zone text, payload text) returns text
language plpgsql as $$
declare
    stored pgsquehub.queue_stored_schedules;
    job pgsquehub._new_job;
begin
    select * into stored from pgsquehub.queue_stored_schedules where name = schedule for update;
    if not found then
        return pgsquehub._why_not_stored(schedule);
    end if;
    job := stored.new_job;
    job.payload := coalesce(payload, job.payload);
    return case
        when pgsquehub._save_schedule(schedule, coalesce(new_cron, stored.cron), coalesce(zone, stored.timezone), job)
        then 'changed' else 'unchanged'
    end;
end $$;

-- Pauses or resumes a schedule, and returns changed, unchanged or unknown. `caller_declares` says that the caller's
-- code declares it, so that it can be paused before any worker has started with it.
create or replace function pgsquehub._set_schedule_paused(schedule text, paused boolean, caller_declares boolean)
returns text
language plpgsql as $$
declare
    is_declared constant boolean := caller_declares or pgsquehub._is_declared(schedule);
    has_changed boolean;
begin
    -- A tick that is being fired ends first, and any later one sees the pause.
    perform from pgsquehub.queue_schedules where name = schedule
    order by application, job, queue, cron, timezone for update;
    if paused then
        insert into pgsquehub.queue_schedule_pauses as old (name) select schedule where is_declared
        on conflict (name) do update set resumed_at = null where old.resumed_at is not null;
    else
        update pgsquehub.queue_schedule_pauses set resumed_at = clock_timestamp()
        where name = schedule and resumed_at is null;
    end if;
    has_changed := found;

    update pgsquehub.queue_stored_schedules
    set look_at = case when not paused then next_at end, starts_at = clock_timestamp()
    where name = schedule and (look_at is null) <> paused;
    return case
        when found or has_changed then 'changed'
        when is_declared or exists (select from pgsquehub.queue_stored_schedules where name = schedule)
            then 'unchanged'
        else 'unknown'
    end;
end $$;

create or replace function pgsquehub._delete_schedule(schedule text) returns text
language plpgsql as $$
begin
    delete from pgsquehub.queue_stored_schedules where name = schedule;
    return case when found then 'changed' else pgsquehub._why_not_stored(schedule) end;
end $$;

-- Dispatches a declared schedule's job, and returns its id or the reason that there is none. `callers_job` is the job
-- that the caller's own code declares for it, if any.
create or replace function pgsquehub._run_declared_schedule(
    schedule text, declaring text, callers_job pgsquehub._new_job, seen_job_id bigint
) returns jsonb
language plpgsql as $$
declare
    -- The rows that workers still declare come first, and among them the one that was declared last.
    candidates constant pgsquehub.queue_schedules[] := array(
        select s from pgsquehub.queue_schedules s
        where s.name = schedule and not pgsquehub._is_retired(s) and (declaring is null or s.application = declaring)
            and (callers_job.job is null or (s.job, s.queue) = (callers_job.job, callers_job.queue))
        order by pgsquehub._is_stale(s), s.dropped, s.seen_at desc
    );
    chosen constant pgsquehub.queue_schedules := candidates[1];
    is_ambiguous constant boolean := exists (
        select from unnest(candidates) s
        where s.application <> chosen.application and not pgsquehub._are_versions(s, chosen)
            and pgsquehub._is_stale(s) = pgsquehub._is_stale(chosen)
    );
    new_job pgsquehub._new_job;
    job_id bigint;
begin
    if callers_job.job is null and (is_ambiguous or (chosen.new_job).job is null) then
        return to_jsonb(
            case when chosen.name is null then 'unknown' when is_ambiguous then 'ambiguous' else 'jobless' end
        );
    end if;
    if chosen.last_job_id > seen_job_id then
        return to_jsonb('ran'::text);
    end if;
    new_job := case when callers_job.job is null then chosen.new_job else callers_job end;
    job_id := (pgsquehub._store(array[new_job]))[1];
    update pgsquehub.queue_schedules s set last_run_at = clock_timestamp(), last_job_id = job_id
    where pgsquehub._are_versions(s, chosen) and not is_ambiguous;
    return to_jsonb(job_id);
end $$;

-- Dispatches a schedule's job now. `seen_job_id` is the last job that the caller knows of. If the schedule has a later
-- one, this returns `ran`, so that two clicks on one button start one job.
create or replace function pgsquehub._run_schedule(
    schedule text, declaring text, callers_job pgsquehub._new_job, seen_job_id bigint default null
) returns jsonb
language plpgsql as $$
declare
    stored pgsquehub.queue_stored_schedules;
    job_id bigint;
begin
    select * into stored from pgsquehub.queue_stored_schedules where name = schedule for update;
    if not found then
        perform from pgsquehub.queue_schedules where name = schedule
        order by application, job, queue, cron, timezone for update;
        return pgsquehub._run_declared_schedule(schedule, declaring, callers_job, seen_job_id);
    elsif stored.last_job_id > seen_job_id then
        return to_jsonb('ran'::text);
    end if;
    job_id := (pgsquehub._store(array[stored.new_job]))[1];
    update pgsquehub.queue_stored_schedules set last_run_at = clock_timestamp(), last_job_id = job_id
    where name = schedule;
    return to_jsonb(job_id);
end $$;

call pgsquehub._pin_plans(
    'pgsquehub._save_schedule', 'pgsquehub._change_schedule', 'pgsquehub._set_schedule_paused',
    'pgsquehub._delete_schedule', 'pgsquehub._run_schedule'
);

-- The public functions and the view for schedules.

create or replace view pgsquehub._declared_schedules as
select name, cron, timezone, job, queue, (new_job).payload, p.resumed_at as starts_at, next_at,
    p.name is not null and p.resumed_at is null as paused, last_run_at, last_job_id, null::text as error,
    false as stored, application, pgsquehub._is_retired(s) as retired,
    exists (select from pgsquehub.queue_stored_schedules other where other.name = s.name offset 0) as overridden
from pgsquehub.queue_schedules s left join pgsquehub.queue_schedule_pauses p using (name);

create or replace view pgsquehub._stored_schedules as
select name, cron, timezone, (new_job).job, (new_job).queue, (new_job).payload, starts_at, next_at,
    look_at is null as paused, last_run_at, last_job_id, error,
    true as stored, ''::text as application, false as retired, false as overridden
from pgsquehub.queue_stored_schedules;

create or replace view pgsquehub.schedules as
select name, case when pgsquehub._interval_in(cron) is null then cron end as cron,
    justify_hours(pgsquehub._interval_in(cron)) as every, timezone, job, queue, payload::json,
    case when not (paused or overridden) and next_at > starts_at is not false then next_at end as next_at,
    paused, last_run_at, last_job_id, error, stored, application, overridden
from (table pgsquehub._declared_schedules union all table pgsquehub._stored_schedules) s
where not retired;

comment on view pgsquehub.schedules is 'The schedules that are stored, and those that workers have declared.';

-- Raises an error if an outcome is a refusal, and otherwise returns it.
create or replace function pgsquehub._unless_refused(outcome text, schedule text) returns text
language plpgsql as $$
declare
    refusal constant text := case outcome
        when 'unknown' then 'there is no schedule named %L'
        when 'declared' then 'the schedule %L is declared in code: remove it there, or pause it'
        when 'ambiguous' then 'several applications declare a schedule named %L: name the application'
        when 'jobless' then 'the job of the schedule %L is not known until an upgraded worker has started with it'
    end;
begin
    perform pgsquehub._require(refusal is null, format(refusal, schedule));
    return outcome;
end $$;

create or replace function pgsquehub.save_schedule(
    name text,
    job text,
    payload anycompatible default '{}'::text, -- json, jsonb or text
    cron text default null,
    every interval default null,
    timezone text default 'UTC',
    queue text default 'default',
    priority integer default 0,
    unique_key text default null,
    limit_key text default null,
    concurrency integer default null,
    rate integer default null,
    per interval default null,
    tries integer default null,
    backoff interval[] default null,
    timeout interval default null,
    tags text[] default null,
    tenant text default null,
    expires interval default null,
    debounce_key text default null,
    debounce_wait interval default null,
    debounce_max_wait interval default null
) returns boolean
language plpgsql as $$
begin
    timezone := pgsquehub._checked_timezone(timezone);
    perform
        pgsquehub._require(num_nonnulls(cron, every) = 1, 'give either cron or every'),
        pgsquehub._require(every is null or timezone = 'UTC', 'an interval has no time zone, so use cron');
    return pgsquehub._save_schedule(
        pgsquehub._checked_schedule_name(name),
        case when every is null then pgsquehub._checked_cron(cron) else pgsquehub._checked_every(every) end,
        timezone,
        pgsquehub._with_options(
            pgsquehub._checked_job(job, payload::text, queue, priority),
            unique_key, limit_key, concurrency, rate, per, tries, backoff, timeout, tags, tenant, expires,
            null, debounce_key, debounce_wait,
            coalesce(debounce_max_wait, debounce_wait) -- Otherwise each tick could put the job off again.
        )
    );
end $$;

comment on function pgsquehub.save_schedule is
    'Create or change a schedule that any worker fires. False if nothing changed.';

create or replace function pgsquehub.pause_schedule(name text) returns boolean
language sql volatile
return pgsquehub._unless_refused(pgsquehub._set_schedule_paused(btrim(name), true, false), name) = 'changed';

comment on function pgsquehub.pause_schedule is 'Stop a schedule from firing. False if it was paused already.';

create or replace function pgsquehub.resume_schedule(name text) returns boolean
language sql volatile
return pgsquehub._unless_refused(pgsquehub._set_schedule_paused(btrim(name), false, false), name) = 'changed';

comment on function pgsquehub.resume_schedule is
    'Fire a paused schedule again, from its next tick. False if it was not paused.';

create or replace function pgsquehub.run_schedule(name text, application text default null) returns bigint
language sql volatile
return pgsquehub._unless_refused(
    pgsquehub._run_schedule(btrim(name), btrim(application), null) #>> '{}', name
)::bigint;

comment on function pgsquehub.run_schedule is
    'Dispatch a schedule''s job now, even if it is paused, and return the job''s id. Its ticks do not move.';

create or replace function pgsquehub.delete_schedule(name text) returns void
language plpgsql as $$
begin
    perform pgsquehub._unless_refused(pgsquehub._delete_schedule(btrim(name)), name);
end $$;

comment on function pgsquehub.delete_schedule is 'Delete a stored schedule. The jobs that it has dispatched stay.';

-- Operating a queue: cancelling jobs, pausing, restarting workers, and deleting what has expired.

-- Cancels the jobs that have no live lease. With `interrupt`, it asks the workers of the others to stop them.
-- It returns how many jobs it did either to.
create or replace function pgsquehub._cancel_jobs(ids bigint[], interrupt boolean) returns integer
language plpgsql as $$
declare
    has_members boolean;
    removed integer;
    flagged integer := 0;
begin
    if pgsquehub._active_gathers(ids) <> '{}' then
        perform pgsquehub._lock_for_cancel(job_ids => ids, compositions => array(
            select distinct composition_id from pgsquehub.queue_jobs where id = any (ids) and composition_id is not null
        ));
    end if;
    has_members := pgsquehub._lock_compositions(ids);
    if interrupt then -- Without these locks, a job that is released between the two steps would escape both.
        ids := array(select id from pgsquehub.queue_jobs where id = any (ids) order by id for update);
    end if;
    removed := cardinality(pgsquehub._settle(
        array(select pgsquehub._outcome_of(id, null, 'cancel') from unnest(ids) id order by id), has_members
    ));
    if interrupt then
        with running as (
            update pgsquehub.queue_jobs set cancel_requested = true where id = any (ids) returning id
        ), noted as (
            insert into pgsquehub.queue_interrupts (job_id) select id from running on conflict do nothing
        )
        select count(*) into flagged from running;
    end if;
    return removed + flagged;
end $$;

create or replace function pgsquehub.cancel_job(id bigint, interrupt boolean default false) returns boolean
language sql as $$
    select pgsquehub._cancel_jobs(array[id], interrupt) > 0
$$;

comment on function pgsquehub.cancel_job is
    'Remove a job that is not reserved, or with interrupt have its worker stop it. False if neither was done.';

create or replace function pgsquehub.pause(queue text default 'default') returns boolean
language plpgsql as $$
begin
    insert into pgsquehub.queue_pauses (queue) values (pgsquehub._checked_queue(queue))
    on conflict do nothing;
    return found;
end $$;

comment on function pgsquehub.pause is 'Stop jobs from being reserved from a queue. False if it was paused already.';

create or replace function pgsquehub.resume(queue text default 'default') returns boolean
language plpgsql as $$
declare
    name constant text := pgsquehub._checked_queue(queue);
begin
    delete from pgsquehub.queue_pauses p where p.queue = name;
    if not found then
        return false;
    end if;
    perform pgsquehub._wake(name);
    return true;
end $$;

comment on function pgsquehub.resume is 'Undo pause. False if the queue was not paused.';

create or replace function pgsquehub.restart() returns bigint
language plpgsql as $$
declare
    restarts bigint;
begin
    update pgsquehub.queue_restarts set count = count + 1 returning count into restarts;
    if pgsquehub.notify_mode() <> 'off' then
        perform pg_notify('pgsquehub', '*');
    end if;
    return coalesce(restarts, 0); -- If the row is missing, no worker runs until `migrate` has put it back.
end $$;

comment on function pgsquehub.restart is 'Make the workers that are running now finish their jobs and exit.';

-- Deletes up to `max_rows` of each kind of row that has outlived its use, and returns how many in all.
create or replace function pgsquehub._tidy(max_rows integer) returns bigint
language plpgsql as $$
declare
    now constant timestamptz := clock_timestamp();
    tidied bigint;
begin
    with results as (
        delete from pgsquehub.queue_results where ctid = any (array(
            select ctid from pgsquehub.queue_results where expires_at <= now
            order by expires_at limit max_rows for update skip locked
        )) returning 1
    ), starts as (
        delete from pgsquehub.queue_limit_starts where ctid = any (array(
            select ctid from pgsquehub.queue_limit_starts where expires_at <= now
            order by expires_at limit max_rows for update skip locked
        )) returning 1
    )
    select count(*) into tidied from (table results union all table starts) gone;
    return tidied + pgsquehub._tidy_events(max_rows, now) + pgsquehub._close_drained_lines(max_rows, now)
        + pgsquehub._tidy_lines(max_rows, now) + pgsquehub._tidy_generations(max_rows, now)
        + pgsquehub._tidy_superseded(max_rows, now) + pgsquehub._tidy_gathers(max_rows, now)
        + pgsquehub._tidy_debounces(max_rows, now) + pgsquehub._tidy_turns(max_rows, now)
        + pgsquehub._tidy_tenant_delays(max_rows, now) + pgsquehub._tidy_schedules(now);
end $$;

-- Skips time for users' tests: it makes delayed jobs due, and ends sleeps. With `timeouts`, waits for signals time out
-- too. It returns how many jobs are now due.
create or replace function pgsquehub._hasten(queues text[], timeouts boolean) returns integer
language plpgsql as $$
declare
    ids bigint[];
begin
    with ended as (
        update pgsquehub.queue_steps s set until = clock_timestamp()
        from pgsquehub.queue_jobs j
        where s.state = 'waiting' and s.until > clock_timestamp() and (s.kind = 'sleep' or timeouts)
            and j.id = s.job_id and j.suspended and j.token is null and (queues is null or j.queue = any (queues))
        returning s.job_id
    ), hastened as (
        update pgsquehub.queue_jobs
        set due_at = clock_timestamp(), dispatched_at = coalesce(dispatched_at, due_at)
        where due_at > clock_timestamp() and token is null and (queues is null or queue = any (queues))
            and (suspended is not true or id in (table ended))
        returning id, pgsquehub._wake(queue)
    )
    select coalesce(array_agg(id), '{}') into ids from hastened;
    perform pgsquehub._note_times(ids);
    return cardinality(ids);
end $$;

call pgsquehub._pin_plans('pgsquehub._cancel_jobs', 'pgsquehub._tidy');

-- Each queue's counts, found by reading every job.

create or replace view pgsquehub._job_totals as
with moment as materialized (
    select clock_timestamp() as now
), counts as (
    select j.queue,
        count(*) as total,
        count(*) filter (where j.lease_until > m.now) as reserved,
        count(*) filter (where j.due_at > m.now and j.lease_until > m.now is not true) as not_due,
        count(*) filter (where j.suspended and j.token is null and j.due_at > m.now) as suspended,
        min(j.due_at) filter (where j.due_at <= m.now and j.lease_until > m.now is not true) as oldest_due_at
    from pgsquehub.queue_jobs j, (select (select now from moment) as now) m
    -- Every id is positive. The condition lets a pinned plan read by index, and so skip a bloated table's empty pages.
    where j.id > 0
    group by j.queue
)
select queue, total - reserved - not_due as ready, not_due - suspended as delayed, reserved, suspended,
    (select now from moment) - oldest_due_at as oldest_ready_age
from counts;

create or replace view pgsquehub._failed_totals as
select queue, count(*) as failed from pgsquehub.queue_failed_jobs group by queue;

-- This view cannot gain a column for suspended jobs, since a downgrade could not take that away again under the
-- views that users have built on it.
create or replace view pgsquehub.queue_status as
select queue,
    coalesce(ready, 0) as ready,
    coalesce(delayed + suspended, 0) as delayed,
    coalesce(reserved, 0) as reserved,
    coalesce(failed, 0) as failed,
    oldest_ready_age,
    paused is true as paused
from pgsquehub._job_totals
full join pgsquehub._failed_totals using (queue)
full join (select queue, true as paused from pgsquehub.queue_pauses) pauses using (queue)
order by queue;

comment on view pgsquehub.queue_status is
    'Exact counts for each queue. An expired lease counts as ready, and a suspended job as delayed.';

-- What the indexes can tell of a large store, without reading its backlog. A lane is the part of a queue's line
-- that has one priority.

-- The queues that have jobs, each with the priorities of its lanes. It jumps from one lane to the next. It goes
-- backward, since the dead index entries of finished jobs lie at the front of a lane.
create or replace function pgsquehub._queues_with_jobs() returns table (queue text, priorities smallint[])
language sql stable as $$
    with recursive lane as (
        (select j.queue, j.priority from pgsquehub.queue_jobs j where not j.parked
         order by j.queue desc, j.priority limit 1)
        union all
        select previous.* from lane, lateral (
            (select j.queue, j.priority from pgsquehub.queue_jobs j
             where not j.parked and j.queue = lane.queue and j.priority > lane.priority
             order by j.priority limit 1)
            union all
            (select j.queue, j.priority from pgsquehub.queue_jobs j where not j.parked and j.queue < lane.queue
             order by j.queue desc, j.priority limit 1)
            limit 1
        ) previous
    ), with_parked as (
        select max(j.queue) as queue from pgsquehub.queue_jobs j where j.parked
        union all
        select (select max(j.queue) from pgsquehub.queue_jobs j where j.parked and j.queue < later.queue)
        from with_parked later where later.queue is not null
    )
    select queue, array_agg(priority order by priority desc) filter (where priority is not null)
    from (table lane union all select queue, null from with_parked where queue is not null) occupied
    group by queue
$$;

create or replace function pgsquehub._queues_with_failed_jobs() returns table (queue text)
language sql stable as $$
    with recursive found as (
        select max(f.queue) as queue from pgsquehub.queue_failed_jobs f
        union all
        select (select max(f.queue) from pgsquehub.queue_failed_jobs f where f.queue < later.queue)
        from found later where later.queue is not null
    )
    select queue from found where queue is not null
$$;

-- When a lane's first ready job fell due, and which reserved jobs stand ahead of its first `max_ready` ready ones.
create or replace function pgsquehub._front_of_lane(queue text, priority smallint, max_ready integer, now timestamptz)
returns table (oldest_due_at timestamptz, reserved_ids bigint[])
language sql stable as $$
    with lane as not materialized (
        select j.id, j.due_at, j.lease_until > now is true as is_reserved from pgsquehub.queue_jobs j
        where not j.parked and j.queue = _front_of_lane.queue and j.priority = _front_of_lane.priority
    )
    -- These are two scans, since one that is bounded by (due_at, id) reads on through all that share that due_at.
    select ready.due_ats[1], array(
        (select id from lane where is_reserved and due_at < coalesce(ready.due_ats[max_ready], now)
         order by due_at, id)
        union all
        (select id from lane where is_reserved and due_at = ready.due_ats[max_ready] and id < ready.ids[max_ready]
         order by id)
    )
    from (
        select array_agg(due_at) as due_ats, array_agg(id) as ids
        from (select * from lane where due_at <= now and not is_reserved order by due_at, id limit max_ready) first
    ) ready
$$;

-- The reserved jobs that may stand far from the front: those with a limit's slot, and those that workers report.
create or replace function pgsquehub._known_reservations(now timestamptz) returns table (queue text, id bigint)
language sql stable as $$
    (select j.queue, j.id from pgsquehub.queue_jobs j where j.holds_slot and j.lease_until > now order by j.limit_id)
    union all
    select j.queue, j.id from pgsquehub.queue_jobs j
    where j.id = any (array(select unnest(w.running) from pgsquehub.queue_workers w)) and j.lease_until > now
$$;

-- Parked jobs are in order of due time only within one limit, priority and tenant. So this jumps from each such
-- group to the next, and gives the earliest due time of the first `max_groups`.
create or replace function pgsquehub._oldest_parked(queue_name text, max_groups integer) returns timestamptz
language plpgsql stable as $$
begin
    return (
        with recursive parked as not materialized (
            select coalesce(limit_id, 0) as line, priority, tenant, due_at from pgsquehub.queue_jobs
            where parked and queue = queue_name
        ), head as (
            (select * from parked order by line, priority desc, tenant, due_at limit 1)
            union all
            select following.* from head, lateral (
                (select * from parked where line = head.line and priority = head.priority and tenant > head.tenant
                 order by tenant, due_at limit 1)
                union all
                (select * from parked where line = head.line and priority < head.priority
                 order by priority desc, tenant, due_at limit 1)
                union all
                (select * from parked where line > head.line order by line, priority desc, tenant, due_at limit 1)
                limit 1
            ) following
        )
        select min(due_at) from (select due_at from head limit max_groups) heads
    );
end $$;

-- Counts the suspended jobs that own the first `max_steps` waiting steps. No index has the jobs themselves.
create or replace function pgsquehub._suspended_by_steps(max_steps integer, now timestamptz)
returns table (queue text, jobs bigint)
language sql stable as $$
    select j.queue, count(*) from pgsquehub.queue_jobs j
    where j.id = any (array(
        select s.job_id from pgsquehub.queue_steps s where s.state = 'waiting' order by s.job_id limit max_steps
    )) and j.suspended and j.token is null and j.due_at > now
    group by j.queue
$$;

-- About `max_pages` pages of a table, each as a range of row places, with the number of pages that it stands for.
-- It takes one page from each of as many equal stretches. Jobs that are dispatched together lie together, so that
-- is far more accurate than TABLESAMPLE, whose pages fall anywhere.
create or replace function pgsquehub._sample_pages(sampled regclass, max_pages integer)
returns table (low tid, high tid, weight bigint)
language sql as $$
    select format('(%s,0)', page)::tid, format('(%s,0)', page + 1)::tid, stride
    from (select pg_relation_size(sampled) / current_setting('block_size')::integer as pages offset 0) size,
        lateral (select pages / max_pages + 1 as stride) spacing,
        generate_series(0, pages - 1, stride) start,
        lateral (select start + abs(hashint8(start) % stride) as page) chosen
$$;

-- Counting the small parts of a large store exactly. A tally counts one part of one queue: its `due` jobs, those
-- that are `not due`, or its `failed` ones. It reads them by index, and gives up at a limit.

-- The jobs that a tally counts. Those that are `held` are reserved if they are due, and otherwise suspended.
create or replace function pgsquehub._tallied_jobs(queue text, part text, priorities smallint[], now timestamptz)
returns table (is_held boolean)
language sql stable as $$
    select due.* from unnest(priorities) lane (priority), lateral (
        select j.lease_until > now from pgsquehub.queue_jobs j
        where not j.parked and j.queue = _tallied_jobs.queue and j.priority = lane.priority and j.due_at <= now
        order by j.due_at
    ) due
    where part = 'due'
    union all
    (select false from pgsquehub.queue_jobs j where part = 'due' and j.parked and j.queue = _tallied_jobs.queue
     order by coalesce(j.limit_id, 0))
    union all
    select not_due.* from unnest(priorities) lane (priority), lateral (
        select j.suspended and j.token is null from pgsquehub.queue_jobs j
        where not j.parked and j.queue = _tallied_jobs.queue and j.priority = lane.priority and j.due_at > now
        order by j.due_at
    ) not_due
    where part = 'not due'
    union all
    (select false from pgsquehub.queue_failed_jobs f where part = 'failed' and f.queue = _tallied_jobs.queue
     order by f.failed_at)
$$;

create or replace function pgsquehub._new_tally(queue text, part text, priorities smallint[], held bigint)
returns pgsquehub._tally
language sql immutable as $$
    select (queue, part, priorities, coalesce(held, 0), 0, false)::pgsquehub._tally
$$;

-- Counts each tally as far as its share of `budget`, which is a number of rows. What the small ones leave
-- unused goes to the others in a further round.
--
-- A tally reads as many more rows as it is known to have held jobs. So one that gives up has certainly met others.
create or replace function pgsquehub._count_tallies(tallies pgsquehub._tally[], budget bigint, now timestamptz)
returns pgsquehub._tally[]
language plpgsql stable as $$
declare
    min_share constant bigint := 8;
    max_share constant bigint := 10001;
    -- Each tally is charged this many rows for its start. That saves 20 ms with 1,000 long queues.
    start_cost constant bigint := 10;
    unfinished bigint := cardinality(tallies);
    share bigint;
    last_share bigint := 0;
begin
    while unfinished > 0 loop
        share := least(greatest(budget / unfinished - start_cost, min_share), max_share);
        exit when share < 2 * last_share; -- Each round starts from the front again, so a small gain is not worth it.

        select
            array_agg(case when t.is_complete then t else (
                t.queue, t.part, t.priorities, greatest(t.held, seen.held), seen.jobs - seen.held,
                seen.jobs < share + t.held
            )::pgsquehub._tally end),
            count(*) filter (where seen.jobs = share + t.held),
            budget - sum(seen.jobs)
        into tallies, unfinished, budget
        from unnest(tallies) t, lateral (
            select count(*) as jobs, count(*) filter (where is_held) as held
            from (
                select is_held from pgsquehub._tallied_jobs(t.queue, t.part, t.priorities, now)
                limit case when t.is_complete then 0 else share + t.held end
            ) first
        ) seen;
        last_share := share;
    end loop;
    return tallies;
end $$;

-- Each queue's counts, in a time that does not grow with the store.
--
-- No count is kept up to date, since every job would pay for that. A table of up to 100,000 rows is read whole. In
-- a larger one, each part of each queue is counted exactly if it is small (63_status_tallies.sql), and otherwise
-- estimated from a sample of the table's pages. An estimate is never less than what was counted, so it is never 0.
--
-- These functions are stable, so that all their statements see one snapshot and no job is missed as it moves.
-- Their joins are full joins, which are always hashed or merged. A nested loop took 150 ms with 1,000 queues.

-- Whether a table has more than 100,000 rows. Its size on disk does not say, since it may be mostly empty.
create or replace function pgsquehub._is_large(jobs regclass) returns boolean
language plpgsql stable as $$
declare
    max_rows constant integer := 100000;
    is_large boolean;
begin
    if pg_relation_size(jobs) < max_rows * 60 then -- No row is shorter than that.
        return false;
    end if;
    -- Stepping over that many rows takes 12 ms or more. So it is skipped if the median page of a small sample
    -- implies four times as many. The odds that this misjudges a table are below one in a million.
    execute format($query$
        select coalesce(percentile_disc(0.5) within group (order by seen.rows) * sum(page.weight) > 4 * $2, false)
            or exists (select from (select from %1$s order by id desc offset $2) more)
        from pgsquehub._sample_pages($1, 100) page,
            lateral (select count(*) as rows from %1$s where ctid >= page.low and ctid < page.high) seen
    $query$, jobs) into is_large using jobs, max_rows;
    return is_large;
end $$;

create or replace function pgsquehub._sampled_jobs(now timestamptz)
returns table (queue text, ready bigint, delayed bigint, suspended bigint, oldest_parked_at timestamptz)
language sql stable as $$
    select j.queue,
        count(*) filter (where j.due_at <= now) * page.weight,
        count(*) filter (where j.due_at > now and j.suspended is not true) * page.weight,
        count(*) filter (where j.due_at > now and j.suspended) * page.weight,
        min(j.due_at) filter (where j.parked)
    from pgsquehub._sample_pages('pgsquehub.queue_jobs', 2000) page, lateral (
        select queue, due_at, suspended, parked from pgsquehub.queue_jobs
        where ctid >= page.low and ctid < page.high and lease_until > now is not true offset 0
    ) j
    group by j.queue, page.weight
$$;

-- Each queue that has jobs, with what the fronts of its lanes tell. Jobs are reserved from the front, so the reserved
-- ones are found there. A sample would be of no use for them.
create or replace function pgsquehub._queue_fronts(now timestamptz)
returns table (queue text, priorities smallint[], reserved bigint, oldest_due_at timestamptz)
language sql stable as $$
    with queues as materialized (
        select *, greatest(4, 4000 / sum(cardinality(priorities)) over ())::integer as max_ready
        from pgsquehub._queues_with_jobs()
    ), fronts as materialized (
        select q.queue, front.*
        from queues q, unnest(q.priorities) priority,
            pgsquehub._front_of_lane(q.queue, priority, q.max_ready, now) front
    ), reservations as (
        select queue, unnest(reserved_ids) from fronts
        union
        select queue, id from pgsquehub._known_reservations(now)
    )
    select queue, priorities, reserved, oldest_due_at
    from queues
    full join (select queue, count(*) as reserved from reservations group by queue) r using (queue)
    full join (select queue, min(oldest_due_at) as oldest_due_at from fronts group by queue) f using (queue)
$$;

create or replace function pgsquehub._estimate_job_totals()
returns table (
    queue text, ready bigint, delayed bigint, reserved bigint, suspended bigint, oldest_ready_age interval,
    estimated text[]
)
language plpgsql stable as $$
#variable_conflict use_column
declare
    now constant timestamptz := clock_timestamp();
    max_steps constant integer := 5000;
    has_few_waits constant boolean := not exists (
        select from (select from pgsquehub.queue_steps where state = 'waiting' order by job_id offset max_steps) more
    );
begin
    return query
    with fronts as materialized (
        select * from pgsquehub._queue_fronts(now)
    ), tallies as materialized (
        select * from unnest(pgsquehub._count_tallies(budget => 30000, now => now, tallies => array(
            select pgsquehub._new_tally(queue, 'due', priorities, reserved) from fronts
            union all
            select pgsquehub._new_tally(queue, 'not due', priorities, s.jobs)
            from fronts full join pgsquehub._suspended_by_steps(max_steps, now) s using (queue)
        )))
    ), counted as (
        select queue, due.others as ready, due.held as reserved, due.is_complete as knows_ready,
            not_due.others as delayed, not_due.held as suspended, not_due.is_complete as knows_delayed,
            not_due.is_complete or has_few_waits as knows_suspended,
            -- Tenants' jobs are reserved by turns, so some may stand anywhere in a long line.
            due.is_complete or not exists (select from pgsquehub.queue_turns t where t.queue = f.queue offset 0)
                as knows_reserved,
            least(f.oldest_due_at, case when exists (
                select from pgsquehub.queue_jobs j where j.parked and j.queue = f.queue offset 0
            ) then pgsquehub._oldest_parked(
                queue, case when due.is_complete then due.others else greatest(due.others / 5, 8) end::integer
            ) end) as oldest_due_at
        from fronts f
        full join (select * from tallies where part = 'due') due using (queue)
        full join (select * from tallies where part = 'not due') not_due using (queue)
    )
    select queue,
        greatest(c.ready, case when not knows_ready then sampled.ready end),
        greatest(c.delayed, case when not knows_delayed then sampled.delayed end),
        c.reserved,
        greatest(c.suspended, case when not knows_suspended then sampled.suspended end),
        now - least(c.oldest_due_at, sampled.oldest_parked_at),
        array_remove(array[
            case when not knows_ready then 'ready' end, case when not knows_delayed then 'delayed' end,
            case when not knows_reserved then 'reserved' end, case when not knows_suspended then 'suspended' end
        ], null)
    from counted c full join pgsquehub._sampled_jobs(now) sampled using (queue);
end $$;

create or replace function pgsquehub._quick_job_totals()
returns table (
    queue text, ready bigint, delayed bigint, reserved bigint, suspended bigint, oldest_ready_age interval,
    estimated text[]
)
language plpgsql stable as $$
begin
    if pgsquehub._is_large('pgsquehub.queue_jobs') then
        return query select * from pgsquehub._estimate_job_totals();
    else
        return query select *, '{}'::text[] from pgsquehub._job_totals;
    end if;
end $$;

create or replace function pgsquehub._quick_failed_totals() returns table (queue text, failed bigint, is_estimated boolean)
language plpgsql stable as $$
#variable_conflict use_column
begin
    if not pgsquehub._is_large('pgsquehub.queue_failed_jobs') then
        return query select *, false from pgsquehub._failed_totals;
        return;
    end if;

    return query
    select queue, greatest(t.others, case when not t.is_complete then sampled.failed end), not t.is_complete
    from unnest(pgsquehub._count_tallies(budget => 20000, now => null, tallies => array(
        select pgsquehub._new_tally(queue, 'failed', null, 0) from pgsquehub._queues_with_failed_jobs()
    ))) t
    full join (
        select f.queue, count(*) * page.weight as failed
        from pgsquehub._sample_pages('pgsquehub.queue_failed_jobs', 1000) page, lateral (
            select queue from pgsquehub.queue_failed_jobs where ctid >= page.low and ctid < page.high offset 0
        ) f
        group by f.queue, page.weight
    ) sampled using (queue);
end $$;

call pgsquehub._pin_plans('pgsquehub._quick_job_totals', 'pgsquehub._quick_failed_totals');

-- This function is not pinned, since a sequential scan is the quickest way to count everything.
create or replace function pgsquehub.status(exact boolean default false)
returns table (
    queue text, ready bigint, delayed bigint, reserved bigint, suspended bigint, failed bigint,
    oldest_ready_age interval, paused boolean, estimated text[]
)
language plpgsql stable set jit = off as $$
#variable_conflict use_column
begin
    return query
    select queue, coalesce(ready, 0), coalesce(delayed, 0), coalesce(reserved, 0), coalesce(suspended, 0),
        coalesce(failed, 0), oldest_ready_age, paused is true,
        coalesce(estimated, '{}') || case when is_estimated then array['failed'] end
    from (
        select *, '{}'::text[] as estimated from pgsquehub._job_totals where exact
        union all
        select * from pgsquehub._quick_job_totals() where exact is not true
    ) jobs
    full join (
        select *, false as is_estimated from pgsquehub._failed_totals where exact
        union all
        select * from pgsquehub._quick_failed_totals() where exact is not true
    ) failures using (queue)
    full join (select queue, true as paused from pgsquehub.queue_pauses) pauses using (queue)
    order by queue collate "C";
end $$;

comment on function pgsquehub.status is
    'Counts for each queue. Unless they are to be exact, large ones in a large store are estimated, and named so.';

create or replace view pgsquehub.compositions as
select id, kind, state, total, succeeded, failed, cancelled,
    total - succeeded - failed - cancelled as pending,
    (100::bigint * (succeeded + failed + cancelled) / total)::integer as progress,
    finished_at is not null as finished,
    created_at, finished_at
from pgsquehub.queue_compositions;

comment on view pgsquehub.compositions is 'Chains and batches, with their states and their counts of jobs.';

-- Creating chains and batches. Python sends _compose a tree that it has checked and flattened. The public functions
-- do that here, from JSON.

-- Stores the members whose turn has come. They have their ids already, and no delay or key. Most have no limit or
-- extras either, and are inserted directly. That saves about a tenth of the server's time for a composition.
create or replace function pgsquehub._store_members(jobs pgsquehub._new_job[]) returns void
language plpgsql as $$
declare
    now constant timestamptz := clock_timestamp();
    others pgsquehub._new_job[];
begin
    with members as materialized (
        select *, j as whole, (j."limit").key is null and pgsquehub._extras_in(j.options) is null as is_plain
        from unnest(jobs) j
    ), stored as (
        insert into pgsquehub.queue_jobs (
            id, job, payload, queue, priority, due_at, options, keep_result, composition_id, position
        )
        select id, job, payload::json, queue, priority, now, options::json, keep_result, composition_id, position
        from members where is_plain
    )
    select array_agg(whole) filter (where not is_plain), count(pgsquehub._wake(queue)) filter (where is_plain)
    into others
    from members;
    if others is not null then
        perform pgsquehub._store(others);
    end if;
end $$;

-- Stores a composition, starts its first jobs, and returns its id. `items` is its tree in preorder.
create or replace function pgsquehub._compose(
    items pgsquehub._new_item[],
    on_success pgsquehub._new_job, on_failure pgsquehub._new_job, on_finish pgsquehub._new_job
) returns text
language plpgsql as $$
declare
    new_id constant text := gen_random_uuid();
    root_kind constant text := items[1].kind;
    first_jobs pgsquehub._new_job[];
begin
    with numbered as materialized (
        select i.kind, i.parent, i.last, i.opener as starts_with, i.children,
            (i.ordinality - 1)::integer as position,
            case when i.kind = 'job' then pgsquehub._new_job_of(
                id => nextval('pgsquehub.job_ids'), job => (i.job).job, payload => (i.job).payload,
                queue => (i.job).queue, priority => (i.job).priority, options => (i.job).options,
                keep_result => (i.job).keep_result, "limit" => (i.job)."limit",
                composition_id => new_id, "position" => (i.ordinality - 1)::integer
            ) end as job
        from unnest(items) with ordinality i
    ), composition as (
        insert into pgsquehub.queue_compositions (id, kind, total, created_at, on_success, on_failure, on_finish)
        select new_id, root_kind, count(*), clock_timestamp(), on_success, on_failure, on_finish
        from numbered n where n.kind = 'job'
    ), stored as (
        insert into pgsquehub.queue_composition_items (
            composition_id, position, parent, last, opener, kind, open_children, ok,
            state, job_id, job, dormant
        )
        select new_id, n.position, case when n.parent > 0 or root_kind = 'chain' then n.parent end,
            n.last, n.starts_with, n.kind,
            nullif(n.children, 0), case when n.kind <> 'job' then true end,
            case when n.kind <> 'job' then null when n.starts_with = 0 then 'started' else 'dormant' end,
            (n.job).id, (n.job).job, case when n.starts_with <> 0 then n.job end
        from numbered n
    )
    select array_agg(n.job) into first_jobs from numbered n where n.kind = 'job' and n.starts_with = 0;

    perform pgsquehub._store_members(first_jobs);
    return new_id;
end $$;

-- The json operators refuse an escaped NUL, which a payload may hold. So this text stands in for it while the tree
-- is read.
create or replace function pgsquehub._nul_stand_in() returns text
language sql immutable
return E'\\u0001-3f9c1e7a-nul-b52d-';

create or replace function pgsquehub._checked_member(member json, queue text, priority integer)
returns pgsquehub._new_job
language plpgsql as $$
begin
    if member is null then
        return null;
    end if;
    perform pgsquehub._require(
        case json_typeof(member) when 'object' then
            json_typeof(member -> 'job') = 'string'
            and array(select json_object_keys(member)) <@ '{job,payload}'
        end,
        'a member is {"job": name, "payload": {...}}, {"chain": [...]} or {"batch": [...]}'
    );
    return pgsquehub._checked_job(
        member ->> 'job',
        replace(coalesce((member -> 'payload')::text, '{}'), pgsquehub._nul_stand_in(), E'\\u0000'),
        queue, priority
    );
end $$;

-- Returns a chain or batch that stands at the position `place`, and all beneath it, in preorder.
create or replace function pgsquehub._flatten(
    kind text, members json, place integer, parent integer, starts_with integer, depth integer,
    queue text, priority integer
) returns pgsquehub._new_item[]
language plpgsql as $$
declare
    items pgsquehub._new_item[] := '{}';
    member json;
    member_kind text;
    member_place integer;
    member_starts_with integer;
begin
    perform
        pgsquehub._require(depth <= 8, 'chains and batches nest at most 8 deep'),
        pgsquehub._require(
            case json_typeof(members) when 'array' then json_array_length(members) > 0 end,
            format('a %s needs a JSON array of one or more members', kind)
        );
    for member in select json_array_elements(members) loop
        member_place := place + cardinality(items) + 1;
        -- A chain's later members start by themselves. Every other member starts with its parent.
        member_starts_with := case when kind = 'chain' and items <> '{}' then member_place else starts_with end;
        member_kind := case json_typeof(member) when 'object' then (
            select string_agg(key, ',') from json_object_keys(member) key
        ) end;
        if member_kind in ('chain', 'batch') then
            items := items || pgsquehub._flatten(
                member_kind, member -> member_kind, member_place, place, member_starts_with, depth + 1,
                queue, priority
            );
        else
            items := items || pgsquehub._new_item_of(
                'job', parent => place, last => member_place, starts_with => member_starts_with,
                job => pgsquehub._checked_member(member, queue, priority)
            );
        end if;
    end loop;
    return pgsquehub._new_item_of(
        kind, parent => parent, last => place + cardinality(items), starts_with => starts_with,
        children => json_array_length(members)
    ) || items;
end $$;

create or replace function pgsquehub._check_and_compose(
    kind text, jobs text, queue text, priority integer, on_success text, on_failure text, on_finish text,
    extras jsonb default null
) returns text
language plpgsql as $$
declare
    max_jobs constant bigint := pgsquehub._setting('max_composition_jobs', 100);
    max_bytes constant bigint := pgsquehub._setting('max_composition_bytes', 1048576);
    documents constant json[] := array(
        select replace(given, E'\\u0000', pgsquehub._nul_stand_in())::json
        from unnest(array[jobs, on_success, on_failure, on_finish]) given
    );
    items pgsquehub._new_item[] := pgsquehub._flatten(kind, documents[1], 0, null, 0, 1, queue, priority);
    follow_ups pgsquehub._new_job[];
    options constant text := pgsquehub._with_extras(null, extras);
begin
    perform
        pgsquehub._require(count(*) <= max_jobs, format('a composition has at most %s jobs', max_jobs)),
        pgsquehub._require(
            sum(octet_length((i.job).job) + octet_length((i.job).payload)) <= max_bytes,
            format('a composition''s jobs are at most %s bytes together', max_bytes)
        )
    from unnest(items) i where i.kind = 'job';
    for place in 1..cardinality(items) loop
        continue when items[place].kind <> 'job';
        items[place].job.options := options;
    end loop;
    for place in 1..3 loop
        follow_ups[place] := pgsquehub._checked_member(documents[place + 1], queue, priority);
        continue when follow_ups[place].job is null;
        follow_ups[place].options := options;
    end loop;
    return pgsquehub._compose(items, follow_ups[1], follow_ups[2], follow_ups[3]);
end $$;

create or replace function pgsquehub.chain(
    jobs anycompatible, queue text default 'default', priority integer default 0,
    on_success json default null, on_failure json default null, on_finish json default null,
    tags text[] default null, tenant text default null,
    expires interval default null, expires_at timestamptz default null
) returns text
language sql as $$
    select pgsquehub._check_and_compose(
        'chain', jobs::text, queue, priority, on_success::text, on_failure::text, on_finish::text,
        pgsquehub._checked_extras(tags, tenant, expires, expires_at)
    )
$$;

comment on function pgsquehub.chain is
    'Run [{"job": name, "payload": {...}}, ...] in order, each after the last has succeeded. Returns an id.';

create or replace function pgsquehub.batch(
    jobs anycompatible, queue text default 'default', priority integer default 0,
    on_success json default null, on_failure json default null, on_finish json default null,
    tags text[] default null, tenant text default null,
    expires interval default null, expires_at timestamptz default null
) returns text
language sql as $$
    select pgsquehub._check_and_compose(
        'batch', jobs::text, queue, priority, on_success::text, on_failure::text, on_finish::text,
        pgsquehub._checked_extras(tags, tenant, expires, expires_at)
    )
$$;

comment on function pgsquehub.batch is
    'Run [{"job": name, "payload": {...}}, ...] side by side, and count their outcomes. Returns an id.';

-- What follows when members of a composition end. The caller of each function here has locked the composition.

-- Starts the member of a chain that stands at `member_position`. If that is itself a chain or batch, this starts
-- the jobs that come first in it.
create or replace function pgsquehub._start_member(composition text, member_position integer) returns void
language plpgsql as $$
declare
    jobs pgsquehub._new_job[];
begin
    with starting as materialized (
        select ctid, dormant from pgsquehub.queue_composition_items
        where composition_id = composition and opener = member_position and state = 'dormant'
            and position between member_position and (
                select last from pgsquehub.queue_composition_items
                where composition_id = composition and position = member_position
            )
        order by position
    ), started as (
        update pgsquehub.queue_composition_items set state = 'started', dormant = null
        where ctid = any (array(select ctid from starting))
    )
    select array_agg(dormant) into jobs from starting;
    perform pgsquehub._store_members(jobs);
end $$;

-- Cancels the dormant jobs from the position `low` to `high`, and returns how many there were.
create or replace function pgsquehub._cancel_dormant(composition text, low integer, high integer) returns integer
language plpgsql as $$
declare
    cancelled integer;
begin
    update pgsquehub.queue_composition_items set state = 'cancelled', dormant = null, job_id = null
    where composition_id = composition and position between low and high and state = 'dormant';
    get diagnostics cancelled = row_count;
    return cancelled;
end $$;

-- Dispatches a finished composition's follow-up, whose options get the composition's status as `follows`.
create or replace function pgsquehub._dispatch_follow_up(composition text, follow_up pgsquehub._new_job) returns void
language plpgsql as $$
declare
    status constant json := (select to_json(c) from pgsquehub.compositions c where c.id = composition);
    -- The options are spliced as text, since jsonb would refuse or rewrite some of what they may hold.
    other_options constant text := coalesce(',' || substr(pgsquehub._options_in(follow_up.options), 2), '}');
begin
    follow_up.options := pgsquehub._with_extras(
        concat('{"follows":', status, other_options), pgsquehub._extras_in(follow_up.options)
    );
    perform pgsquehub._store(array[follow_up]);
end $$;

-- Gives its final state to a composition whose jobs have all ended, and starts whatever waits for that.
create or replace function pgsquehub._finish_composition(finished pgsquehub.queue_compositions) returns void
language plpgsql as $$
declare
    final_state constant text := case
        when finished.state = 'cancelling' then 'cancelled'
        when finished.succeeded = finished.total then 'completed'
        when finished.failed = 0 then 'cancelled' -- Its members were cancelled one by one.
        when finished.kind = 'chain' then 'failed'
        else 'completed_with_failures'
    end;
begin
    update pgsquehub.queue_compositions
    set state = final_state, finished_at = clock_timestamp(),
        on_success = null, on_failure = null, on_finish = null
    where id = finished.id;

    if finished.kind = 'batch' then
        perform pgsquehub._end_gather(finished.id, finished.succeeded = finished.total);
    end if;
    if final_state = 'completed' and (finished.on_success).job is not null then
        perform pgsquehub._dispatch_follow_up(finished.id, finished.on_success);
    elsif final_state in ('failed', 'completed_with_failures') and (finished.on_failure).job is not null then
        perform pgsquehub._dispatch_follow_up(finished.id, finished.on_failure);
    end if;
    if (finished.on_finish).job is not null then
        perform pgsquehub._dispatch_follow_up(finished.id, finished.on_finish);
    end if;
end $$;

-- Adds jobs that have ended to a composition's counts, and finishes it if none are left.
create or replace function pgsquehub._count(composition text, successes bigint, failures bigint, cancels bigint)
returns void
language plpgsql as $$
declare
    counted pgsquehub.queue_compositions;
begin
    update pgsquehub.queue_compositions
    set succeeded = succeeded + successes, failed = failed + failures, cancelled = cancelled + cancels
    where id = composition
    returning * into counted;
    if counted.succeeded + counted.failed + counted.cancelled = counted.total then
        perform pgsquehub._finish_composition(counted);
    end if;
end $$;

-- Tells the chain or batch at `parent_position` that `ended` of its members have ended. If that ends it too, its own
-- parent is told, and so on. A chain starts its next member, or after a failure cancels the rest.
--
-- `ended_last` is the last position that those members cover. It returns how many dormant jobs it cancelled.
create or replace function pgsquehub._propagate_to_parents(
    composition text, parent_position integer, ended bigint, all_succeeded boolean, ended_last integer
) returns integer
language plpgsql as $$
declare
    node record;
    cancelled integer := 0;
begin
    while parent_position is not null loop
        update pgsquehub.queue_composition_items
        set open_children = case when kind = 'chain' and not all_succeeded then 0 else open_children - ended end,
            ok = ok and all_succeeded
        where composition_id = composition and position = parent_position
        returning kind, parent, last, open_children, ok into node;

        if node.open_children > 0 then
            if node.kind = 'chain' then
                perform pgsquehub._start_member(composition, ended_last + 1);
            end if;
            exit;
        elsif node.kind = 'chain' and ended_last < node.last then
            cancelled := cancelled + pgsquehub._cancel_dormant(composition, ended_last + 1, node.last);
        end if;
        parent_position := node.parent;
        ended := 1;
        all_succeeded := node.ok;
        ended_last := node.last;
    end loop;
    return cancelled;
end $$;

-- Records how some members ended, and starts what follows them. The three arrays have an entry for each member.
create or replace function pgsquehub._advance(compositions text[], positions integer[], states text[]) returns void
language plpgsql as $$
declare
    siblings record;
    also_cancelled integer;
begin
    for siblings in
        with ended as (
            update pgsquehub.queue_composition_items i set state = m.state
            from (select unnest(compositions) as id, unnest(positions) as position, unnest(states) as state) m
            where i.composition_id = any (array[m.id]) and i.position = m.position
            returning i.composition_id, i.parent, i.last, i.state
        )
        select composition_id, parent, max(last) as last, count(*) as total,
            count(*) filter (where state = 'succeeded') as succeeded,
            count(*) filter (where state = 'failed') as failed,
            count(*) filter (where state = 'cancelled') as cancelled
        from ended group by composition_id, parent
    loop
        also_cancelled := pgsquehub._propagate_to_parents(
            siblings.composition_id, siblings.parent, siblings.total, siblings.succeeded = siblings.total,
            siblings.last
        );
        perform pgsquehub._count(
            siblings.composition_id, siblings.succeeded, siblings.failed, siblings.cancelled + also_cancelled
        );
    end loop;
end $$;

-- Cancelling a composition. Cancelling a member that waits for a gather cancels that batch too, to any depth.

create or replace function pgsquehub._started_members(compositions text[]) returns bigint[]
language plpgsql as $$
begin
    return array(
        select job_id from pgsquehub.queue_composition_items
        where composition_id = any (compositions) and state = 'started'
    );
end $$;

-- Returns those of some compositions that have neither finished nor been cancelled.
create or replace function pgsquehub._still_active(compositions text[]) returns text[]
language plpgsql as $$
begin
    return array(select id from pgsquehub.queue_compositions where id = any (compositions) and state = 'active');
end $$;

-- Returns the gathers that these jobs wait for, those that their children wait for, and so on. It looks no further
-- beneath one that has been cancelled, since cancelling its parent will leave that one alone.
create or replace function pgsquehub._gathers_beneath(job_ids bigint[]) returns text[]
language plpgsql as $$
declare
    level text[] := pgsquehub._active_gathers(job_ids);
    gathers text[] := '{}';
begin
    while level <> '{}' loop
        gathers := gathers || level;
        level := pgsquehub._active_gathers(pgsquehub._started_members(pgsquehub._still_active(level)));
    end loop;
    return gathers;
end $$;

-- Locks all the compositions that cancelling `compositions` and `job_ids` can reach, in the order of their ids.
-- Locking them level by level would deadlock with a worker that settles jobs of two levels in one call.
create or replace function pgsquehub._lock_for_cancel(compositions text[], job_ids bigint[]) returns void
language plpgsql as $$
declare
    max_tries constant integer := 5;
    wanted text[] := compositions || pgsquehub._gathers_beneath(job_ids || pgsquehub._started_members(compositions));
    locked text[];
begin
    for try in 1..max_tries loop
        exit when wanted = '{}';
        begin
            perform from pgsquehub.queue_compositions where id = any (wanted) order by id for update;
            locked := wanted;
            wanted := compositions || pgsquehub._gathers_beneath(job_ids || pgsquehub._started_members(compositions));
            exit when try = max_tries or not exists (select unnest(wanted) except select unnest(locked));
            -- A gather began meanwhile, and its id may come first. Raising gives up the locks, to start again.
            raise sqlstate 'PQ001';
        exception when sqlstate 'PQ001' then
            null;
        end;
    end loop;
end $$;

-- Marks the unfinished ones among some compositions as cancelling, and returns their ids.
create or replace function pgsquehub._mark_cancelling(compositions text[]) returns text[]
language plpgsql as $$
declare
    marked text[];
begin
    with unfinished as (
        update pgsquehub.queue_compositions set state = 'cancelling'
        where id = any (compositions) and state in ('active', 'cancelling')
        returning id
    )
    select coalesce(array_agg(id), '{}') into marked from unfinished;
    return marked;
end $$;

-- Cancels compositions that the caller has locked, and the gathers beneath them. It returns whether any was unfinished.
--
-- It goes down a level at a time. Each level is marked before the jobs that wait for it end, so that _drop_steps leaves
-- it to this loop. Recursing from there would exhaust the server's stack at a depth of 200.
create or replace function pgsquehub._cancel_locked_compositions(compositions text[]) returns boolean
language plpgsql as $$
declare
    -- Settling 100,000 jobs in one call took 59 microseconds for each. In chunks it takes 14, at any size.
    chunk_size constant integer := 1000;
    level text[] := pgsquehub._mark_cancelling(compositions);
    any_unfinished constant boolean := level <> '{}';
    members bigint[];
    reserved bigint[];
    parents bigint[];
begin
    while level <> '{}' loop
        -- These locks decide the race with reserving: a member was reserved before this, or never will be.
        members := pgsquehub._started_members(level);
        select array_agg(id) filter (where token is not null),
            array_agg(id) filter (where steps > 0 and (token is null or lease_until <= clock_timestamp()))
        into reserved, parents
        from (
            select id, token, lease_until, steps from pgsquehub.queue_jobs where id = any (members) for update
        ) locked;
        update pgsquehub.queue_jobs set cancel_requested = true where id = any (reserved);
        perform pgsquehub._count(id, 0, 0, pgsquehub._cancel_dormant(id, 0, 2147483647)) from unnest(level) id;

        level := pgsquehub._mark_cancelling(pgsquehub._still_active(pgsquehub._active_gathers(parents)));
        for low in 1..cardinality(members) by chunk_size loop
            perform pgsquehub._settle(has_members => true, outcomes => array(
                select pgsquehub._outcome_of(id, null, 'cancel') from unnest(members[low : low + chunk_size - 1]) id
            ));
        end loop;
    end loop;
    return any_unfinished;
end $$;

create or replace function pgsquehub.cancel_composition(id text) returns boolean
language plpgsql as $$
declare
    composition constant text := lower(btrim(id));
begin
    perform pgsquehub._lock_for_cancel(array[composition], '{}');
    return pgsquehub._cancel_locked_compositions(array[composition]);
end $$;

comment on function pgsquehub.cancel_composition is
    'Remove the members that are not reserved, and have the rest skipped. False if it has finished.';

call pgsquehub._pin_plans('pgsquehub.cancel_composition');

-- Looking up, listing and pruning compositions.

create or replace function pgsquehub.composition_status(id text) returns setof pgsquehub.compositions
language plpgsql as $$
begin
    return query select * from pgsquehub.compositions c where c.id = lower(btrim(composition_status.id));
end $$;

comment on function pgsquehub.composition_status is 'A composition''s state and counts; no row if unknown.';

-- Returns one page of a search, newest first, from after the composition that has `before_micros` and `before_id`.
-- `part` is the start of an id, or part of the first job's name. A page looks at a bounded number of compositions, so
-- it can be short and yet not be the last.
create or replace function pgsquehub._list_compositions(
    states text[], only_kind text, part text, before_micros bigint, before_id text, max_found integer
) returns json
language plpgsql stable as $$
declare
    max_looked_at constant integer := 5000;
    before constant timestamptz :=
        coalesce(timestamptz 'epoch' + before_micros * interval '1 microsecond', 'infinity');
    candidate pgsquehub.compositions;
    first_job record;
    listed json[] := '{}';
    looked_at integer := 0;
    reached text;
begin
    part := lower(part collate "C");
    for candidate in
        select * from pgsquehub.compositions c
        where c.created_at <= before and (c.created_at < before or c.id < before_id)
        order by c.created_at desc, c.id desc limit max_looked_at
    loop
        looked_at := looked_at + 1;
        if (states is null or candidate.state = any (states)) and (only_kind is null or candidate.kind = only_kind) then
            select i.job, i.job_id into first_job from pgsquehub.queue_composition_items i
            where i.composition_id = candidate.id and i.kind = 'job' order by i.position limit 1;
            if part is null or starts_with(candidate.id, part)
                or strpos(lower(first_job.job collate "C"), part) > 0
            then
                listed := listed || json_build_object(
                    'status', candidate, 'first_job', first_job.job, 'first_job_id', first_job.job_id
                );
            end if;
        end if;
        if cardinality(listed) = max_found or looked_at = max_looked_at then
            reached := concat((extract(epoch from candidate.created_at) * 1000000)::bigint, '.', candidate.id);
            exit;
        end if;
    end loop;
    return json_build_object('found', listed, 'next_before', reached);
end $$;

-- Deletes finished compositions that the caller has locked.
create or replace function pgsquehub._delete_compositions(ids text[]) returns void
language plpgsql as $$
begin
    delete from pgsquehub.queue_composition_items where composition_id = any (ids);
    delete from pgsquehub.queue_compositions where id = any (ids);
end $$;

create or replace function pgsquehub._prune_compositions(before timestamptz, max_compositions integer) returns bigint
language plpgsql as $$
declare
    ids constant text[] := array(
        select id from pgsquehub.queue_compositions where finished_at <= before
        order by finished_at limit max_compositions
        for update skip locked
    );
begin
    perform pgsquehub._delete_compositions(ids);
    return cardinality(ids);
end $$;

create or replace function pgsquehub.prune_compositions(hours float8 default 168) returns bigint
language sql
return pgsquehub._prune_compositions(pgsquehub._hours_ago(hours), null);

comment on function pgsquehub.prune_compositions is
    'Delete compositions that finished longer ago than this. Returns how many.';

call pgsquehub._pin_plans(
    'pgsquehub.composition_status', 'pgsquehub._list_compositions', 'pgsquehub._prune_compositions'
);

-- Rows that an operator deletes or truncates do not pass through _end. These triggers free their slots, delete
-- their tags and steps, and advance their compositions. Such jobs are not counted, and leave no history.

-- Counts the members whose rows are gone as cancelled, which stops their chains.
create or replace function pgsquehub._cancel_missing_members(composition text) returns void
language plpgsql as $$
begin
    perform from pgsquehub.queue_compositions where id = composition for update;
    perform pgsquehub._advance(array_agg(composition), array_agg(i.position), array_agg('cancelled'::text))
    from pgsquehub.queue_composition_items i
    where i.composition_id = composition and i.state = 'started'
        and not exists (select from pgsquehub.queue_jobs j where j.id = i.job_id offset 0);
end $$;

create or replace function pgsquehub._account_for_deleted() returns trigger
language plpgsql as $$
begin
    if old.limit_id is not null and (old.holds_slot or old.parked) then
        perform pgsquehub._note_departures(
            array[(old.id, old.limit_id, old.queue, old.holds_slot)::pgsquehub._departure]
        );
    end if;
    if old.tags is not null then
        perform pgsquehub._drop_tags(array[(old.id, old.tags)::pgsquehub._tagged]);
    end if;
    if old.steps is not null then
        perform pgsquehub._drop_steps(array[old.id]);
    end if;
    if old.composition_id is not null then
        -- The first row of a statement accounts for all that it deleted from that composition.
        perform pgsquehub._cancel_missing_members(composition_id) from pgsquehub.queue_composition_items
        where composition_id = old.composition_id and position = old.position and state = 'started';
    end if;
    return null;
end $$;

create or replace function pgsquehub._account_for_truncated() returns trigger
language plpgsql as $$
begin
    delete from pgsquehub.queue_limit_lines;
    perform pgsquehub._drop_tags(array(
        select (job_id, array[tag])::pgsquehub._tagged from (
            select job_id, tag from pgsquehub.queue_tags
            except
            select id, unnest(tags) from pgsquehub._jobs where tags <> '{}'
        ) orphans
    ));
    perform pgsquehub._drop_steps(array(
        select job_id from pgsquehub.queue_steps union select job_id from pgsquehub.queue_signals
        except
        select id from pgsquehub.queue_failed_jobs
    ));
    perform pgsquehub._cancel_missing_members(id)
    from (
        select id from pgsquehub.queue_compositions where finished_at is null order by id for update
    ) unfinished;
    return null;
end $$;

create or replace trigger job_deleted after delete on pgsquehub.queue_jobs
for each row
when (
    num_nonnulls(old.composition_id, old.limit_id, old.tags, old.steps) > 0
    and current_setting('pgsquehub.settling', true) is distinct from 'on'
)
execute function pgsquehub._account_for_deleted();

create or replace trigger jobs_truncated after truncate on pgsquehub.queue_jobs
execute function pgsquehub._account_for_truncated();

call pgsquehub._pin_plans('pgsquehub._account_for_deleted', 'pgsquehub._account_for_truncated');

-- Storing a job's steps and reading them back. Only the holder of the job's token can store one. A new step is
-- progress, so it also renews the job's lease and gives the job all its tries again.

-- Ends a waiting step if its signal has come or its time is up, and returns [state, value, composition_id].
-- The caller has locked the job.
create or replace function pgsquehub._poll_step(of_job bigint, place integer, is_new boolean) returns json
language plpgsql as $$
declare
    step pgsquehub.queue_steps;
begin
    select * into step from pgsquehub.queue_steps where job_id = of_job and position = place;
    if is_new and step.kind = 'wait_for' then
        step.value := pgsquehub._take_signal(of_job, place, step.name);
        step.state := case when step.value is null then 'waiting' else 'done' end;
    end if;
    if step.state = 'waiting' and step.until <= clock_timestamp() then
        update pgsquehub.queue_steps
        set state = case kind when 'sleep' then 'done' else 'timed out' end, finished_at = clock_timestamp()
        where job_id = of_job and position = place
        returning state into step.state;
        update pgsquehub.queue_jobs set attempts = 1, lost = null, unconfirmed_try = null
        where id = of_job and (attempts > 1 or lost is not null);
    end if;
    return json_build_array(step.state, case when step.kind = 'wait_for' then step.value end, step.composition_id);
end $$;

-- Stores the new `run` steps of jobs that do not expire, and returns whether those were all the steps. That is the
-- usual case, and this takes a sixth less time than the general statement in _take_steps.
create or replace function pgsquehub._store_runs(new_steps pgsquehub._new_step[], lease float8) returns boolean
language plpgsql as $$
declare
    now constant timestamptz := clock_timestamp();
    job_ids bigint[];
begin
    with stored as (
        insert into pgsquehub.queue_steps (job_id, position, name, number, kind, state, value, started_at, finished_at)
        select s.job_id, s.position, name, number, kind, 'done', value,
            now - coalesce(ran, 0) * interval '1 second', now
        from unnest(new_steps) s
        join pgsquehub.queue_jobs j on j.id = any (array[s.job_id]) and j.token = any (array[s.token])
        where kind = 'run' and j.expires_at is null
        for no key update of j skip locked
        on conflict do nothing
        returning job_id
    )
    select array_agg(job_id) into job_ids from stored;

    update pgsquehub.queue_jobs
    set lease_until = greatest(lease_until, now + lease * interval '1 second'),
        steps = coalesce(steps, 0) + cardinality(array_positions(job_ids, id)),
        ahead = null, attempts = 1, lost = null, unconfirmed_try = null
    where id = any (job_ids);
    return cardinality(job_ids) is not distinct from cardinality(new_steps);
end $$;

-- Stores the steps that are new, and returns a JSON array with the state of each step given. It waits for no lock:
-- the state is `locked` if someone else has the job's row, and `stale` if the token is no longer the job's.
create or replace function pgsquehub._take_steps(new_steps pgsquehub._new_step[], lease float8) returns json
language plpgsql as $$
declare
    now constant timestamptz := clock_timestamp();
    all_done constant json := '[' || rtrim(repeat('["done"],', cardinality(new_steps)), ',') || ']';
    taken record;
begin
    if new_steps[1].kind = 'run' and pgsquehub._store_runs(new_steps, lease) then
        return all_done;
    end if;

    with given as materialized (
        select * from unnest(new_steps) with ordinality
    ), held as materialized (
        select s.*, j.expires_at from given s
        join pgsquehub.queue_jobs j on j.id = any (array[s.job_id]) and j.token = any (array[s.token])
        for no key update of j skip locked
    ), stored as (
        insert into pgsquehub.queue_steps (
            job_id, position, name, number, kind, state, value, started_at, finished_at, until
        )
        select job_id, position, name, number, kind, case when is_done then 'done' else 'waiting' end, value,
            now - coalesce(ran, 0) * interval '1 second', case when is_done then now end,
            now + seconds * interval '1 second'
        from (select *, kind in ('run', 'transaction') as is_done from held) s
        -- A batch that is finishing has locked its step, and will lock the job next. ON CONFLICT would wait for
        -- it, and so deadlock.
        where kind <> 'gather' or not pgsquehub._has_step(job_id, position)
        on conflict do nothing
        returning job_id, position
    ), checked as materialized (
        select g.ordinality, g.job_id, g.token, g.position, g.kind, h.expires_at,
            h.job_id is not null as is_held, s.job_id is not null as is_new
        from given g left join held h using (ordinality)
        left join stored s on (s.job_id, s.position) = (h.job_id, h.position)
    ), renewed as (
        -- The worker's own renewal skips locked rows, so it could keep missing a job that takes many steps.
        update pgsquehub.queue_jobs j
        set lease_until = greatest(j.lease_until, now + lease * interval '1 second'),
            ahead = null,
            steps = coalesce(j.steps, 0) + added,
            attempts = case when added > 0 then 1 else j.attempts end,
            lost = case when added = 0 then j.lost end,
            unconfirmed_try = case when added = 0 then j.unconfirmed_try end,
            expires_at = null
        from (select job_id, count(*) filter (where is_new) as added from checked where is_held group by job_id) f
        where j.id = any (array[f.job_id])
    )
    select bool_and(is_held and kind in ('run', 'transaction')) as are_all_done,
        array_agg(is_held order by ordinality) as are_held, array_agg(is_new order by ordinality) as are_new,
        array_agg((expires_at, job_id)::pgsquehub.queue_expiries) filter (where expires_at is not null)
            as expiries
    into taken
    from checked;

    if taken.expiries is not null then
        perform pgsquehub._drop_expiries(taken.expiries);
    end if;
    if taken.are_all_done then
        return all_done;
    end if;
    return coalesce(json_agg(case
        when not taken.are_held[s.ordinality] then json_build_array(coalesce(
            (select 'locked' from pgsquehub.queue_jobs j where j.id = s.job_id and j.token = s.token), 'stale'
        ))
        when s.kind in ('run', 'transaction') then '["done"]'
        else pgsquehub._poll_step(s.job_id, s.position, taken.are_new[s.ordinality])
    end), '[]')
    from unnest(new_steps) with ordinality s;
end $$;

create or replace function pgsquehub._has_step(of_job bigint, place integer) returns boolean
language plpgsql as $$
begin
    return exists (select from pgsquehub.queue_steps where job_id = of_job and position = place);
end $$;

-- Stores one step in the handler's own transaction. Unlike _take_steps, it waits for the job's row.
create or replace function pgsquehub._take_step_within(step pgsquehub._new_step, lease float8) returns json
language plpgsql as $$
begin
    perform from pgsquehub.queue_jobs where id = step.job_id and token = step.token for no key update;
    return pgsquehub._take_steps(array[step], lease) -> 0;
end $$;

-- Returns a job's steps after a position, as many as have values that fit in `max_bytes`, but at least `min_steps`.
create or replace function pgsquehub._list_steps(
    of_job bigint, after integer, max_steps integer, max_bytes bigint, min_steps integer
) returns json
language plpgsql stable as $$
begin
    return coalesce(json_agg(json_build_array(position, name, number, kind, state, value, composition_id)), '[]')
    from (
        select *, count(*) over earlier as steps, sum(coalesce(octet_length(value), 0)) over earlier as bytes
        from pgsquehub.queue_steps where job_id = of_job and position > after
        window earlier as (order by position rows unbounded preceding)
        limit max_steps
    ) s
    where bytes <= max_bytes or steps <= min_steps;
end $$;

-- Returns a job's latest 100 steps, and any earlier ones that still wait.
create or replace function pgsquehub._step_infos(of_job bigint, step_count integer) returns pgsquehub._step_info[]
language plpgsql stable as $$
declare
    first integer;
begin
    if step_count <= 100 then -- One scan for the usual case takes a seventh off acknowledging such jobs.
        return array(
            select (started_at, finished_at, until, number, name, kind, state, composition_id)::pgsquehub._step_info
            from pgsquehub.queue_steps where job_id = of_job order by position
        );
    end if;
    first := (select position from pgsquehub.queue_steps where job_id = of_job order by 1 desc offset 99 limit 1);
    return array(
        select (started_at, finished_at, until, number, name, kind, state, composition_id)::pgsquehub._step_info
        from (
            (select * from pgsquehub.queue_steps
             where job_id = of_job and position < first and state = 'waiting' order by position)
            union all
            (select * from pgsquehub.queue_steps where job_id = of_job and position >= first order by position)
        ) shown
    );
end $$;

-- Deletes the steps, signals and children's results of jobs that are gone, and cancels their remaining children.
create or replace function pgsquehub._drop_steps(job_ids bigint[]) returns void
language plpgsql as $$
declare
    -- In the query below, this volatile call would be repeated for every composition in the table.
    beneath constant text[] := pgsquehub._gathers_beneath(job_ids);
    gathers record;
begin
    -- A batch that finishes is locked before its step, so the same order is kept here.
    perform from pgsquehub.queue_compositions where id = any (beneath) order by id for update;
    with steps as (
        delete from pgsquehub.queue_steps where job_id = any (job_ids) returning composition_id, state
    ), signals as (
        delete from pgsquehub.queue_signals where job_id = any (job_ids)
    )
    select array_agg(composition_id) as batches, array_agg(composition_id) filter (where state = 'waiting') as active
    into gathers
    from steps where composition_id is not null;

    if gathers.batches is not null then
        delete from pgsquehub.queue_children where composition_id = any (gathers.batches);
        perform pgsquehub._cancel_locked_compositions(pgsquehub._still_active(gathers.active));
    end if;
end $$;

-- Moves failed jobs' steps and signals to their retries. If a retry was merged into a waiting job with its debounce
-- key, they are deleted instead.
create or replace function pgsquehub._pass_on_steps(failed_ids bigint[], step_counts integer[], new_ids bigint[])
returns void
language plpgsql as $$
begin
    with retries as (
        update pgsquehub.queue_jobs j set steps = retry.steps
        from unnest(failed_ids, step_counts, new_ids) retry (failed_id, steps, new_id)
        -- The subtraction keeps the planner from joining on retry_of, which has no index.
        where j.id = any (array[retry.new_id]) and j.retry_of - retry.failed_id = 0 and retry.steps is not null
        returning j.id, j.retry_of
    ), steps as (
        update pgsquehub.queue_steps s set job_id = r.id from retries r where s.job_id = any (array[r.retry_of])
    )
    update pgsquehub.queue_signals s set job_id = r.id from retries r where s.job_id = any (array[r.retry_of]);
    perform pgsquehub._drop_steps(failed_ids);
end $$;

create or replace view pgsquehub.steps as
select job_id, position, name, number, kind, state, value::json, started_at, finished_at, until, composition_id
from pgsquehub.queue_steps;

comment on view pgsquehub.steps is 'The steps of the jobs that have not ended, and of the failed jobs.';

call pgsquehub._pin_plans('pgsquehub._take_steps', 'pgsquehub._take_step_within', 'pgsquehub._list_steps');

-- Suspended jobs, and the signals that wake them.
--
-- A signal is delivered as its transaction commits, under the lock of its job's row. So it cannot be missed
-- by a job that is about to wait, and an open transaction holds up no worker.

-- Returns when a job that waits for these steps is next due. It is volatile, so that it takes a new snapshot. The
-- caller's may be from before it locked the job, and would then miss a signal that came in between.
create or replace function pgsquehub._wake_time(of_job bigint, waits_for integer[]) returns timestamptz
language plpgsql as $$
begin
    return greatest(clock_timestamp(), (
        select min(case when s.state = 'waiting' then coalesce(s.until, pgsquehub._never()) else '-infinity' end)
        from unnest(waits_for) place left join lateral (
            select state, until from pgsquehub.queue_steps where job_id = of_job and position = place offset 0
        ) s on true
    ));
end $$;

-- Makes a job due if it is suspended. If it is running, its row is locked all the same. Its worker then cannot suspend
-- it until this transaction commits, and so sees that the step has ended.
create or replace function pgsquehub._resume_job(resumed bigint) returns void
language plpgsql as $$
declare
    job record;
begin
    select queue, due_at, tenant, suspended and token is null as is_suspended into job
    from pgsquehub.queue_jobs where id = resumed for no key update;
    if job.is_suspended and job.due_at > clock_timestamp() then
        update pgsquehub.queue_jobs set due_at = clock_timestamp(), suspended = null where id = resumed;
        perform pgsquehub._wake(job.queue);
        if job.tenant <> '' then
            delete from pgsquehub.queue_tenant_delays
            where queue = job.queue and due_at = job.due_at and job_id = resumed;
            perform pgsquehub._note_times(array[resumed]);
        end if;
    end if;
end $$;

-- Ends a waiting step with the oldest signal of its name, and returns the signal's value, or null if there is none.
-- The caller has locked the job.
create or replace function pgsquehub._take_signal(of_job bigint, place integer, signal_name text) returns text
language plpgsql as $$
declare
    taken text;
begin
    delete from pgsquehub.queue_signals where ctid = (
        select ctid from pgsquehub.queue_signals where job_id = of_job and name = signal_name order by id limit 1
    )
    returning value into taken;
    if found then
        update pgsquehub.queue_steps set state = 'done', value = taken, finished_at = clock_timestamp()
        where job_id = of_job and position = place;
    end if;
    return taken;
end $$;

-- Returns the position of the step that a signal would end, if any.
create or replace function pgsquehub._step_waiting_for(of_job bigint, signal_name text) returns integer
language plpgsql as $$
begin
    return (
        select position from pgsquehub.queue_steps
        where job_id = of_job and state = 'waiting' and kind = 'wait_for' and name = signal_name
            and (until is null or until > clock_timestamp())
        order by position limit 1
    );
end $$;

-- Hands a signal to the step that waits for it, as the sender commits. It runs with its owner's rights, so that a role
-- that may send signals need not be allowed to change jobs.
create or replace function pgsquehub._deliver_signal() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    step_count integer;
    place integer;
begin
    select steps into step_count from pgsquehub.queue_jobs where id = new.job_id for no key update;
    if not found then -- The job has ended since the signal was stored. If it failed, its retry will get the signal.
        update pgsquehub.queue_failed_jobs set steps = coalesce(steps, 0) where id = new.job_id;
        if not found then
            delete from pgsquehub.queue_signals where (job_id, name, id) = (new.job_id, new.name, new.id);
        end if;
    elsif step_count is null then -- Only a job with a count of steps has its signals deleted when it ends.
        update pgsquehub.queue_jobs set steps = 0 where id = new.job_id;
    else
        place := pgsquehub._step_waiting_for(new.job_id, new.name);
        if place is not null and pgsquehub._take_signal(new.job_id, place, new.name) is not null then
            perform pgsquehub._resume_job(new.job_id);
        end if;
    end if;
    return null;
end $$;

-- Whether a signal would be taken at once. It runs with its owner's rights too.
create or replace function pgsquehub._is_awaited(of_job bigint, signal_name text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    return pgsquehub._step_waiting_for(of_job, signal_name) is not null
        and not exists (select from pgsquehub.queue_signals where job_id = of_job and name = signal_name);
end $$;

-- Stores a signal, and returns sent. It returns missing if the job has ended, and full if it has 1,000 signals waiting.
create or replace function pgsquehub._signal(of_job bigint, signal_name text, signal_value text) returns text
language plpgsql as $$
begin
    insert into pgsquehub.queue_signals (job_id, name, id, value)
    select id, signal_name, nextval('pgsquehub.job_ids'), signal_value from pgsquehub.queue_jobs
    where id = of_job and case
        when not exists (select from pgsquehub.queue_signals where job_id = of_job offset 999) then true
        else pgsquehub._is_awaited(of_job, signal_name) -- Signals that nobody takes must not shut this one out.
    end;
    if found then
        return 'sent';
    end if;
    return case when exists (select from pgsquehub.queue_jobs where id = of_job) then 'full' else 'missing' end;
end $$;

create or replace function pgsquehub.signal(id bigint, name text, value anycompatible default 'null'::text) returns boolean
language plpgsql as $$
declare
    max_bytes constant bigint := pgsquehub._setting('max_job_bytes', 60000);
    given constant text := coalesce(value::text::json::text, 'null');
    outcome text;
begin
    perform
        pgsquehub._require(
            btrim(name) ~ '^[^[:cntrl:]]{1,200}$', 'a signal''s name is 1 to 200 printable characters'
        ),
        pgsquehub._require(
            octet_length(given) <= max_bytes, format('a signal''s value is at most %s bytes', max_bytes)
        );
    outcome := pgsquehub._signal(id, btrim(name), given);
    perform pgsquehub._require(outcome <> 'full', 'the job has 1000 signals that it has not taken');
    return outcome = 'sent';
end $$;

comment on function pgsquehub.signal is
    'Send a job a JSON value that it waits for by name, when you commit. False if it is unknown or has ended.';

call pgsquehub._pin_plans('pgsquehub._deliver_signal', 'pgsquehub._signal');

-- A constraint trigger cannot be replaced in place.
drop trigger if exists signal_stored on pgsquehub.queue_signals;
create constraint trigger signal_stored after insert on pgsquehub.queue_signals
deferrable initially deferred
for each row execute function pgsquehub._deliver_signal();

-- A gather is a step that waits for a batch of child jobs. This file also reads the results of any
-- composition's members.

-- Stores a gather step together with its batch, and returns [state, value, composition_id].
create or replace function pgsquehub._gather(step pgsquehub._new_step, children pgsquehub._new_item[], lease float8)
returns json
language plpgsql as $$
declare
    taken constant json := pgsquehub._take_steps(array[step], lease) -> 0;
    batch text;
begin
    -- The step may have been refused, or have got its batch from an earlier call whose reply was lost.
    if taken ->> 0 <> 'waiting' or taken ->> 2 is not null then
        return taken;
    end if;
    batch := pgsquehub._compose(children, null, null, null);
    update pgsquehub.queue_compositions set is_gather = true where id = batch;
    update pgsquehub.queue_steps set composition_id = batch where job_id = step.job_id and position = step.position;
    return json_build_array('waiting', null, batch);
end $$;

-- Deletes the batches of gathers that finished a week ago, since no user made them and would think to prune them.
-- It stops at the batch that takes it past `max_rows` members, and returns how many members it deleted.
create or replace function pgsquehub._tidy_gathers(max_rows integer, now timestamptz) returns integer
language plpgsql as $$
declare
    batch record;
    deleted integer := 0;
begin
    for batch in
        select id, total from pgsquehub.queue_compositions
        where is_gather and finished_at < now - interval '168 hours'
        order by finished_at limit max_rows
        for update skip locked
    loop
        perform pgsquehub._delete_compositions(array[batch.id]);
        deleted := deleted + batch.total;
        exit when deleted >= max_rows;
    end loop;
    return deleted;
end $$;

-- Returns the batches that these jobs wait for.
create or replace function pgsquehub._active_gathers(job_ids bigint[]) returns text[]
language plpgsql stable as $$
begin
    return array(
        select composition_id from pgsquehub.queue_steps
        where job_id = any (job_ids) and state = 'waiting' and kind = 'gather'
    );
end $$;

-- Keeps the results of jobs that are about to be deleted, if they are a gather's children.
create or replace function pgsquehub._keep_for_parents(outcomes pgsquehub._outcome[]) returns void
language plpgsql as $$
begin
    insert into pgsquehub.queue_children (composition_id, position, job_id, job, state, result, message)
    select j.composition_id, j.position, j.id, j.job, 'succeeded', o.result, o.message
    from unnest(outcomes) o join pgsquehub.queue_jobs j on j.id = any (array[o.id])
    where exists (select from pgsquehub.queue_steps s where s.composition_id = j.composition_id offset 0);
end $$;

-- Ends the step that waits for a batch that has finished, if there is one, and wakes its job.
create or replace function pgsquehub._end_gather(batch text, all_succeeded boolean) returns void
language plpgsql as $$
declare
    parent bigint;
begin
    update pgsquehub.queue_steps
    set state = case when all_succeeded then 'done' else 'failed' end, finished_at = clock_timestamp()
    where composition_id = batch
    returning job_id into parent;
    if not found then
        return;
    end if;
    if not all_succeeded then
        insert into pgsquehub.queue_children (composition_id, position, job_id, job, state, message)
        select batch, i.position, i.job_id, i.job, i.state, (
            select f.error_type || ': ' || left(f.message, 500) from pgsquehub.queue_failed_jobs f
            where f.id = i.job_id
        )
        from pgsquehub.queue_composition_items i
        where i.composition_id = batch and i.state in ('failed', 'cancelled');
    end if;
    perform pgsquehub._resume_job(parent);
end $$;

-- Returns the first of some members as JSON, up to the one with which their results pass 4 MB.
create or replace function pgsquehub._first_results(members pgsquehub.queue_children[]) returns json
language sql stable as $$
    select coalesce(json_agg(to_jsonb(m) - '{composition_id, bytes_before}'::text[]), '[]') from (
        select *, sum(octet_length(result)) over (rows between unbounded preceding and 1 preceding) as bytes_before
        from unnest(members)
    ) m
    where coalesce(bytes_before, 0) <= 4000000
$$;

-- Returns a page of a gather's results and failures.
create or replace function pgsquehub._list_children(batch text, after integer, max_members integer) returns json
language plpgsql stable as $$
begin
    return pgsquehub._first_results(array(
        select c from pgsquehub.queue_children c where composition_id = batch and position > after
        order by position limit max_members
    ));
end $$;

create or replace function pgsquehub._kept_results(composition text) returns setof pgsquehub.queue_children
language sql stable as $$
    select i.composition_id, i.position, i.job_id, i.job, r.state, r.result::text, r.message
    from pgsquehub.queue_composition_items i, lateral (
        select * from pgsquehub.queue_results r where r.job_id = i.job_id offset 0
    ) r
    where i.composition_id = composition and r.state = 'succeeded' and r.expires_at > (select pgsquehub._now())
$$;

-- Returns a page of the results that a composition's members have kept.
create or replace function pgsquehub._list_results(composition text, after integer, max_members integer) returns json
language plpgsql stable as $$
begin
    return pgsquehub._first_results(array(
        select r from pgsquehub._kept_results(composition) r where position > after
        order by position limit max_members
    ));
end $$;

create or replace function pgsquehub.composition_results(id text) returns table (job_id bigint, job text, result json)
language plpgsql stable as $$
begin
    return query
    select r.job_id, r.job, r.result::json from pgsquehub._kept_results(lower(btrim(id))) r order by r.position;
end $$;

comment on function pgsquehub.composition_results is 'The results that a composition''s members have kept, in order.';

call pgsquehub._pin_plans(
    'pgsquehub._gather', 'pgsquehub._list_children', 'pgsquehub._list_results', 'pgsquehub.composition_results'
);

-- Jobs in any state, from the three tables that hold them. One statement sees each job in exactly one.

-- `row_id` is the id under which the job's row is indexed. That is its own, unless it shares a row.
-- A job that is not reserved shows the worker and the start of its last failed try.
create or replace view pgsquehub._jobs as
select id, job, queue, state, priority, coalesce(tags, '{}') as tags, attempts, payload, composition_id,
    coalesce(dispatched_at, due_at) as dispatched_at,
    coalesce(nullif(due_at, pgsquehub._never()), dispatched_at) as due_at,
    coalesce(started_at, case when worker is null then (errors -> -1 ->> 'started_at')::timestamptz end)
        as started_at,
    coalesce(worker, case when started_at is null then errors -> -1 ->> 'worker' end) as worker,
    progress, finished_at, coalesce(errors, '[]') as errors,
    coalesce(error_type, errors -> -1 ->> 'error_type') as error_type, retry_of, retried_as, tenant, expires_at,
    coalesce(step_count, 0) as step_count, kept_steps, source, row_id
from (
    select id, job, queue,
        case
            when lease_until > (select pgsquehub._now()) then 'reserved'
            when due_at > (select pgsquehub._now())
                then case when suspended and token is null then 'suspended' else 'delayed' end
            else 'ready'
        end as state,
        priority, tags, attempts, payload, composition_id, dispatched_at, due_at,
        case when ahead is not true then started_at end as started_at, worker, progress,
        null::timestamptz as finished_at, errors, null::text as error_type, retry_of,
        null::bigint as retried_as, nullif(tenant, '') as tenant, expires_at,
        steps as step_count, null::pgsquehub._step_info[] as kept_steps, 'queue' as source, id as row_id
    from pgsquehub.queue_jobs
    union all
    select id, job, queue, 'failed', priority, tags, attempts, payload, composition_id, dispatched_at,
        coalesce(due_at, failed_at), started_at, worker, progress, failed_at, pgsquehub._errors_of(f),
        error_type, retry_of, null, tenant, null, steps, null, 'failed', id
    from pgsquehub.queue_failed_jobs f
    union all
    select id, job, queue, state, priority, (details).tags, attempts, (details).payload::json, composition_id,
        dispatched_at, due_at, started_at, worker, (details).progress,
        coalesce((details).failed_at, recorded_at),
        (details).errors, null, (details).retry_of, (details).retried_as,
        tenants[1] collate "C", null, (details).step_count, (details).steps, 'history', id
    from pgsquehub.queue_history where ids is null
    union all
    select one.id, job, queue, state, priority, (details).tags, attempts, (details).payload::json,
        composition_id,
        dispatched_ats[place], due_ats[place], started_ats[place], worker, (details).progress, recorded_at,
        (details).errors, null, (details).retry_of, null, one.tenant collate "C", null,
        (details).step_count, (details).steps, 'history', h.id
    from pgsquehub.queue_history h,
        lateral (
            select unnest(ids) as id, unnest(tenants) as tenant, generate_series(1, cardinality(ids)) as place
        ) one
    where ids is not null
) stored;

create or replace view pgsquehub.jobs as
select id, job, queue, state, priority, tags, attempts, payload, composition_id, dispatched_at, due_at,
    started_at, worker, progress, finished_at, errors, error_type, retry_of, retried_as, tenant, expires_at,
    step_count
from pgsquehub._jobs;

comment on view pgsquehub.jobs is
    'Jobs in any state, the history included. Among millions, job(id) and jobs_tagged(tag) are quicker.';

-- Finds the jobs in a range of ids by index. A shared row of the history is indexed only by its lowest id, so the range
-- is widened to the start of its block. The planner cannot derive that from a condition on the view.
create or replace function pgsquehub._jobs_between(low bigint, high bigint) returns setof pgsquehub._jobs
language sql stable as $$
    select * from pgsquehub._jobs
    where id between low and high and row_id between pgsquehub._block_start(low) and high
$$;

create or replace function pgsquehub.job(id bigint) returns setof pgsquehub.jobs
language plpgsql stable rows 1 as $$
begin
    return query
    select j.id, j.job, j.queue, j.state, j.priority, j.tags, j.attempts, j.payload, j.composition_id,
        j.dispatched_at, j.due_at, j.started_at, j.worker, j.progress, j.finished_at, j.errors, j.error_type,
        j.retry_of, j.retried_as, j.tenant, j.expires_at, j.step_count
    from pgsquehub._jobs_between(job.id, job.id) j;
end $$;

comment on function pgsquehub.job is 'The row of the view jobs that has this id, found by index.';

create or replace function pgsquehub.jobs_tagged(tag text, max_jobs integer default 100) returns setof pgsquehub.jobs
language plpgsql stable as $$
begin
    perform pgsquehub._require(max_jobs >= 0, 'max_jobs must not be negative');
    return query
    select j.* from (
        select t.job_id from pgsquehub.queue_tags t where t.tag = btrim(jobs_tagged.tag)
        order by t.job_id desc
    ) entry, pgsquehub.job(entry.job_id) j
    limit max_jobs;
end $$;

comment on function pgsquehub.jobs_tagged is
    'The newest rows of the view jobs that have a tag, found by index.';

call pgsquehub._pin_plans('pgsquehub.job', 'pgsquehub.jobs_tagged');

-- Searching goes through the ids in windows, each of which holds a bounded number of rows.

-- Returns the id at which a window that begins at `start` has about `size` jobs from one of the tables in `sources`.
-- It returns null if none of them has that many left.
create or replace function pgsquehub._window_edge(sources text[], start bigint, upward boolean, size integer)
returns bigint
language plpgsql stable as $$
begin
    if upward then
        return least(
            (select id from pgsquehub.queue_jobs where 'queue' = any (sources) and id >= start
             order by id offset size limit 1),
            (select id from pgsquehub.queue_failed_jobs where 'failed' = any (sources) and id >= start
             order by id offset size limit 1)
        );
    end if;
    return greatest(
        (select id from pgsquehub.queue_jobs where 'queue' = any (sources) and id <= start
         order by id desc offset size limit 1),
        (select id from pgsquehub.queue_failed_jobs where 'failed' = any (sources) and id <= start
         order by id desc offset size limit 1),
        (select id from pgsquehub.queue_history
         where 'history' = any (sources) and ids is null and id <= start
         order by id desc offset size limit 1),
        -- A shared row holds many jobs, so a window takes fewer of them.
        (select id from pgsquehub.queue_history
         where 'history' = any (sources) and ids is not null and id <= start
         order by id desc offset size / 64 limit 1)
    );
end $$;

-- Returns the next window from `start` on: the ranges of ids to read, and its last id, which is null at the end.
-- With a tag, there is a range for each block that has jobs with it.
create or replace function pgsquehub._next_window(
    tag text, sources text[], start bigint, stop bigint, upward boolean, size integer,
    out lows bigint[], out highs bigint[], out edge bigint
)
language plpgsql stable as $$
declare
    max_tagged constant integer := size / 4; -- A tag's jobs lie apart, so each costs more to read.
    ids bigint[];
begin
    if tag is null then
        edge := pgsquehub._window_edge(sources, start, upward, size);
        edge := case when not upward or edge < stop then edge end;
        lows := array[case when upward then start else coalesce(edge, stop) end];
        highs := array[case when upward then coalesce(edge, stop) else start end];
        return;
    elsif upward then
        ids := array(
            select job_id from pgsquehub.queue_tags t
            where t.tag = _next_window.tag and job_id between start and stop
            order by job_id limit max_tagged
        );
    else
        ids := array(
            select job_id from pgsquehub.queue_tags t where t.tag = _next_window.tag and job_id <= start
            order by job_id desc limit max_tagged
        );
    end if;
    edge := ids[max_tagged];
    select array_agg(low), array_agg(high) into lows, highs
    from (
        select min(id) as low, max(id) as high from unnest(ids) id group by pgsquehub._block_start(id)
    ) blocks;
end $$;

-- Searches from the id `start` towards `stop`, until it has `max_jobs` matches or 100 ms have passed. `reached` is the
-- last id that it looked at, or null at the end. An upward search is for jobs to act on, so it leaves out the history.
create or replace function pgsquehub._scan(
    wanted pgsquehub._filter, start bigint, stop bigint, upward boolean, max_jobs integer,
    out jobs pgsquehub._jobs[], out reached bigint
)
language plpgsql as $$
declare
    deadline constant timestamptz := clock_timestamp() + interval '100 ms';
    direction constant integer := case when upward then 1 else -1 end;
    since constant timestamptz := coalesce(to_timestamp(wanted.since), '-infinity');
    until constant timestamptz := coalesce(to_timestamp(wanted.until), 'infinity');
    sources constant text[] := array[
        case when wanted.states && '{delayed, ready, reserved, suspended}' is not false then 'queue' end,
        case when wanted.states && '{failed}' is not false then 'failed' end,
        case when wanted.states && '{succeeded, failed, cancelled, expired}' is not false and not upward
            then 'history' end
    ];
    size integer := 128;
    next record;
begin
    jobs := '{}';
    loop
        next := pgsquehub._next_window(wanted.tag, sources, start, stop, upward, size);
        jobs := jobs || array(
            select matching.job from unnest(next.lows, next.highs) range (low, high), lateral (
                select j.id, j as job from pgsquehub._jobs_between(range.low, range.high) j
                where j.source = any (sources)
                    and (wanted.states is null or j.state = any (wanted.states))
                    and (wanted.job is null or j.job = wanted.job)
                    and (wanted.queue is null or j.queue = wanted.queue)
                    and (wanted.tag is null or wanted.tag = any (j.tags))
                    and (wanted.tenant is null or j.tenant = wanted.tenant)
                    and (wanted.error_type is null or j.error_type = wanted.error_type)
                    and (wanted.error is null
                        or j.errors <> '[]' and pgsquehub._has_error(j.errors, wanted.error))
                    and (wanted.text is null or j.payload::text collate "C" ~ wanted.text)
                    and j.dispatched_at >= since and j.dispatched_at < until
                offset 0
            ) matching
            order by matching.id * direction limit max_jobs - cardinality(jobs)
        );
        if cardinality(jobs) = max_jobs then
            reached := jobs[max_jobs].id;
            return;
        end if;
        reached := next.edge;
        exit when reached is null or clock_timestamp() > deadline;
        start := reached + direction;
        size := least(size * 2, 4096);
    end loop;
end $$;

create or replace function pgsquehub._has_error(errors jsonb, pattern text) returns boolean
language plpgsql immutable as $$
begin
    for place in 0..jsonb_array_length(errors) - 1 loop
        if concat(errors -> place ->> 'error_type', ': ', errors -> place ->> 'message') collate "C" ~ pattern then
            return true;
        end if;
    end loop;
    return false;
end $$;

-- Returns a job as a client reads it. The payload travels as a string, so that it comes back as it went in.
create or replace function pgsquehub._job_info(job anyelement, steps pgsquehub._step_info[] default '{}') returns json
language sql stable as $$
    select json_build_object(
        'id', job.id, 'job', job.job, 'queue', job.queue, 'state', job.state, 'priority', job.priority,
        'tags', job.tags, 'attempts', job.attempts, 'payload', job.payload::text,
        'composition_id', job.composition_id, 'dispatched_at', job.dispatched_at, 'due_at', job.due_at,
        'started_at', job.started_at, 'worker', job.worker, 'progress', job.progress,
        'finished_at', job.finished_at, 'errors', job.errors, 'retry_of', job.retry_of,
        'retried_as', job.retried_as, 'tenant', job.tenant, 'expires_at', job.expires_at,
        'step_count', job.step_count, 'steps', steps
    )
$$;

create or replace function pgsquehub._find_job(job_id bigint) returns json
language plpgsql stable as $$
begin
    return pgsquehub._job_info(j, case
        when j.step_count = 0 then '{}'
        else coalesce(j.kept_steps, pgsquehub._step_infos(j.id, j.step_count))
    end)
    from pgsquehub._jobs_between(job_id, job_id) j;
end $$;

-- Returns a page of the jobs that match, newest first.
create or replace function pgsquehub._search_jobs(wanted pgsquehub._filter, before bigint, max_jobs integer) returns json
language sql as $$
    select json_build_object(
        'jobs', array(select pgsquehub._job_info(j) from unnest(jobs) j), 'next_before', reached
    )
    from pgsquehub._scan(wanted, coalesce(before - 1, 9223372036854775807), 0, false, max_jobs)
$$;

-- Returns a page of the ids of jobs to cancel, retry or forget, oldest first. The first page fixes `last_id`, so that
-- the jobs which those actions dispatch are not matched in their turn.
create or replace function pgsquehub._match_jobs(
    wanted pgsquehub._filter, after bigint, last_id bigint, max_jobs integer
) returns json
language plpgsql as $$
begin
    last_id := coalesce(last_id, greatest(
        (select max(id) from pgsquehub.queue_jobs), (select max(id) from pgsquehub.queue_failed_jobs), 0
    ));
    return json_build_object(
        'ids', array(select id from unnest(jobs)), 'next_after', reached, 'last_id', last_id
    )
    from pgsquehub._scan(wanted, coalesce(after + 1, 0), last_id, true, max_jobs);
end $$;

-- Returns a page of a composition's jobs, from after the position `after`.
create or replace function pgsquehub._list_members(
    composition text, after integer, max_jobs integer, failed_only boolean
) returns table ("position" integer, job text, job_id bigint, state text)
language plpgsql stable as $$
begin
    return query
    select i.position, i.job, case when i.state <> 'dormant' then i.job_id end,
        case i.state
            when 'started'
                then (select j.state from pgsquehub._jobs j where j.id = i.job_id and j.source = 'queue')
            else i.state
        end
    from pgsquehub.queue_composition_items i
    where i.composition_id = composition and i.position > after and i.kind = 'job'
        and (i.state = 'failed' or not failed_only)
    order by i.position limit max_jobs;
end $$;

call pgsquehub._pin_plans(
    'pgsquehub._find_job', 'pgsquehub._search_jobs', 'pgsquehub._match_jobs', 'pgsquehub._list_members'
);

-- The workers that are alive, and the counts of jobs by the minute.

create or replace view pgsquehub.workers as
select id, host, pid, version, queues, concurrency, running, started_at, seen_at
from pgsquehub.queue_workers
where alive_until > clock_timestamp()
order by started_at, id;

comment on view pgsquehub.workers is 'The Python workers that are alive, and the jobs that each is running.';

-- Records that a worker is alive, and adds the run times that it has measured to the counts.
create or replace function pgsquehub._announce_worker(announcement json) returns boolean
language plpgsql as $$
declare
    now constant timestamptz := clock_timestamp();
begin
    insert into pgsquehub.queue_workers (
        id, host, pid, version, queues, concurrency, running, started_at, seen_at, alive_until
    )
    select w.id, w.host, w.pid, w.version, w.queues, w.concurrency, w.running, now, now,
        now + (announcement ->> 'lifetime')::float8 * interval '1 second'
    from json_populate_record(null::pgsquehub.queue_workers, announcement) w
    on conflict (id) do update
    set host = excluded.host, pid = excluded.pid, version = excluded.version, queues = excluded.queues,
        concurrency = excluded.concurrency, running = excluded.running, seen_at = excluded.seen_at,
        alive_until = excluded.alive_until;

    insert into pgsquehub.queue_new_counts (at, queue, job, kind, amount, seconds)
    select now, r.queue, r.job, 'runs', r.runs, r.seconds
    from json_to_recordset(announcement -> 'run_times') r (queue text, job text, runs bigint, seconds float8);
    return true;
end $$;

create or replace function pgsquehub._period_start(at timestamptz, seconds integer) returns timestamptz
language sql immutable
return date_bin(seconds * interval '1 second', at, timestamptz '1970-01-01 00:00+00');

create or replace view pgsquehub.job_counts as
select minute, queue, job,
    coalesce(sum(amount) filter (where kind = 'succeeded'), 0)::bigint as succeeded,
    coalesce(sum(amount) filter (where kind = 'failed'), 0)::bigint as failed,
    coalesce(sum(amount) filter (where kind in ('cancelled', 'expired')), 0)::bigint as cancelled,
    coalesce(sum(seconds) filter (where kind in ('succeeded', 'failed')), 0) as wait_seconds,
    coalesce(sum(amount) filter (where kind = 'runs'), 0)::bigint as runs,
    coalesce(sum(seconds) filter (where kind = 'runs'), 0) as run_seconds
from (
    select minute, queue, job, kind, amount, seconds from pgsquehub.queue_counts
    union all
    select pgsquehub._period_start(at, 60), queue, job, kind, amount, seconds from pgsquehub.queue_new_counts
) counts
group by minute, queue, job;

comment on view pgsquehub.job_counts is
    'By minute, queue and class, for a week: how many jobs ended, and how long they waited and ran.';

-- Keeping the history and the counts within their bounds. Only one caller does so at a time.

-- Drops about `max_jobs` of the history's jobs that are too old or too many. It reads from the ordinal `start` on, and
-- moves `start` past what it has dropped.
create or replace function pgsquehub._drop_history(inout start bigint, max_jobs integer, out dropped integer)
language plpgsql as $$
declare
    settings constant record := pgsquehub.history_settings();
    too_old constant timestamptz := pgsquehub._hours_ago(settings.hours);
    too_many constant bigint := (select max(ordinal) from pgsquehub.queue_history) - settings.max_jobs;
    oldest record;
    places tid[] := '{}';
    tagged pgsquehub._tagged[];
begin
    dropped := 0;
    for oldest in
        select ctid, ordinal, recorded_at, coalesce(cardinality(ids), 1) as jobs from pgsquehub.queue_history
        where ordinal >= start order by ordinal
    loop
        exit when dropped >= max_jobs or oldest.ordinal > too_many and oldest.recorded_at > too_old;
        places := places || oldest.ctid;
        dropped := dropped + oldest.jobs;
        start := oldest.ordinal + 1;
    end loop;
    if dropped = 0 then
        start := coalesce(oldest.ordinal, start);
        return;
    end if;

    with gone as (
        delete from pgsquehub.queue_history where ctid = any (places)
        returning (details).tags,
            case when (details).tags is not null then coalesce(ids, array[id]) end as ids
    )
    select array_agg((id, tags)::pgsquehub._tagged) into tagged
    from gone, unnest(ids) id where tags is not null;
    perform pgsquehub._drop_tags(tagged);
end $$;

-- Adds new counts, from the id `start` on, to those of their minutes. It returns the id to go on from.
create or replace function pgsquehub._add_up_counts(start bigint) returns bigint
language plpgsql as $$
begin
    with gone as (
        delete from pgsquehub.queue_new_counts where ctid = any (array(
            select ctid from pgsquehub.queue_new_counts where id >= start order by id limit 100000
        ))
        returning *
    ), added as (
        insert into pgsquehub.queue_counts as old (minute, queue, job, kind, amount, seconds)
        select pgsquehub._period_start(at, 60), queue, job, kind, sum(amount), sum(seconds)
        from gone group by 1, 2, 3, 4
        on conflict (minute, queue, job, kind) do update
        set amount = old.amount + excluded.amount, seconds = old.seconds + excluded.seconds
    )
    select coalesce(max(id) + 1, start) into start from gone;
    return start;
end $$;

-- Deletes counts that are over a week old, dead workers, and the interrupts of jobs that have ended.
create or replace function pgsquehub._expire_activity(now timestamptz) returns void
language plpgsql as $$
begin
    delete from pgsquehub.queue_counts where ctid = any (array(
        select ctid from pgsquehub.queue_counts where minute < now - interval '168 hours'
        order by minute limit 100000
    ));
    delete from pgsquehub.queue_workers where id = any (array(
        select id from pgsquehub.queue_workers where alive_until < now order by id for update skip locked
    ));
    delete from pgsquehub.queue_interrupts i
    where not exists (select from pgsquehub.queue_jobs j where j.id = i.job_id offset 0);
end $$;

create or replace function pgsquehub.trim_history(max_jobs integer default 100000) returns integer
language plpgsql as $$
declare
    now constant timestamptz := clock_timestamp();
    cursor pgsquehub.queue_trim_cursor;
    history record;
begin
    perform pgsquehub._require(max_jobs > 0, 'max_jobs must be 1 or more');
    if not pg_try_advisory_xact_lock(7370837, -3) then
        return 0;
    end if;
    select * into cursor from pgsquehub.queue_trim_cursor
    where swept_at between now - interval '1 minute' and now;
    if not found then -- Once a minute it starts from the very front, where rows that committed late may lie.
        select 0, 0, now into cursor.history_from, cursor.counts_from, cursor.swept_at;
        perform pgsquehub._expire_activity(now);
    end if;

    history := pgsquehub._drop_history(cursor.history_from, max_jobs);
    insert into pgsquehub.queue_trim_cursor as old (history_from, counts_from, swept_at)
    values (history.start, pgsquehub._add_up_counts(cursor.counts_from), cursor.swept_at)
    on conflict (only_row) do update
    set history_from = excluded.history_from, counts_from = excluded.counts_from, swept_at = excluded.swept_at
    where old <> excluded;
    return history.dropped;
end $$;

comment on function pgsquehub.trim_history is
    'Drop about this many of the history''s jobs that are too old or too many. Returns how many.';

-- Trims and tidies as workers do, if none is alive. A store that is consumed only from SQL would otherwise grow
-- without bound. It runs with its owner's rights, so that a consumer needs no grants for it. That is safe, since it
-- deletes only what has expired.
create or replace function pgsquehub._maintain_without_workers(max_rows integer) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    -- At a stricter level, a row that someone else has just deleted would abort the caller's transaction.
    if current_setting('transaction_isolation') = 'read committed' and not exists (select from pgsquehub.workers) then
        perform pgsquehub.trim_history(max_rows), pgsquehub._tidy(max_rows);
    end if;
end $$;

call pgsquehub._pin_plans('pgsquehub.trim_history');
