-- The action is ack, release, fail or skip, each fenced by the token; or cancel, which needs no token
-- and takes a job that has no live lease. Durations are seconds, and null means none or false.
create type pgsquehub._outcome as (
    id bigint,
    token bigint,
    action text,
    delay float8,
    refund boolean,
    unknown boolean,
    error_type text,
    message text,
    traceback text,
    result text,
    keep_result float8
);

create function pgsquehub._outcome_of(id bigint, token bigint, action text) returns pgsquehub._outcome
language sql immutable
return (id, token, action, null, null, null, null, null, null, null, null)::pgsquehub._outcome;

create function pgsquehub._release(outcomes pgsquehub._outcome[]) returns bigint[]
language plpgsql as $$
declare
    ids bigint[];
    notified bigint;
begin
    with released as (
        update pgsquehub.queue_jobs j
        set token = null,
            lease_until = null,
            attempts = j.attempts - (o.refund is true)::integer,
            due_at = case when o.delay > 0 then pgsquehub._due_at(o.delay, null) else j.due_at end,
            holds_slot = false,
            parked = j.limit_id is not null and coalesce(o.delay, 0) = 0,
            unknown_since = case when o.unknown then coalesce(j.unknown_since, clock_timestamp()) end
        from unnest(outcomes) o
        where o.action = 'release' and j.id = any (array[o.id]) and j.token = any (array[o.token])
            and not j.cancel_requested
        returning j.id, j.queue
    )
    select array_agg(id), count(pgsquehub._wake(queue)) into ids, notified from released;
    return ids;
end $$;

-- Every outcome passes through here, but for the acknowledgement of a job that affects nothing else
-- (see _exchange). Gives the ids that it settled.
create function pgsquehub._settle(outcomes pgsquehub._outcome[]) returns bigint[]
language plpgsql as $$
declare
    compositions text[];
    has_releases boolean;
    released bigint[];
    ended bigint[];
    member_compositions text[];
    member_positions integer[];
    member_states text[];
    notified bigint;
begin
    select array_agg(j.composition_id) filter (where j.composition_id is not null),
        bool_or(o.action = 'release')
    into compositions, has_releases
    from unnest(outcomes) o join pgsquehub.queue_jobs j on j.id = any (array[o.id]);

    -- Only jobs made by the compositions revision reach its functions.
    if compositions is not null then
        perform pgsquehub._begin_settling(compositions);
    end if;
    if has_releases then
        released := pgsquehub._release(outcomes);
    end if;

    with gone as (
        delete from pgsquehub.queue_jobs j
        using unnest(outcomes) o
        where j.id = any (array[o.id]) and case o.action
            when 'cancel' then j.token is null or j.lease_until <= clock_timestamp()
            when 'release' then j.token = o.token and j.cancel_requested
            else j.token = o.token
        end
        returning j.*, o.error_type, o.message, o.traceback, o.result,
            case o.action when 'ack' then o.keep_result else j.keep_result end as result_seconds,
            case o.action when 'ack' then 'succeeded' when 'fail' then 'failed' else 'cancelled' end as state
    ), failed as (
        insert into pgsquehub.queue_failed_jobs
        select id, clock_timestamp(), attempts, priority, queue, job, payload, options, keep_result,
            unique_digest, limit_rule, composition_id,
            coalesce(error_type, ''), coalesce(message, ''), coalesce(traceback, '')
        from gone where state = 'failed'
    ), results as (
        insert into pgsquehub.queue_results
        select id, pgsquehub._due_at(result_seconds, null), state, result::json, message
        from gone where state <> 'failed' and result_seconds is not null
    )
    select array_agg(id),
        array_agg(composition_id) filter (where composition_id is not null),
        array_agg(position) filter (where composition_id is not null),
        array_agg(state) filter (where composition_id is not null),
        count(pgsquehub._wake(queue)) filter (where holds_slot)
    into ended, member_compositions, member_positions, member_states, notified
    from gone;

    if compositions is not null then
        perform pgsquehub._finish_settling(member_compositions, member_positions, member_states);
    end if;
    return coalesce(released || ended, '{}');
end $$;

call pgsquehub._pin_plans('pgsquehub._settle');
