#include "tests/unit/decoder/machine.h"

#include <stdio.h>
#include <string.h>

#define FUNCTIONS MACHINE_FUNCTIONS
#define SIZE MACHINE_FUNCTION_SIZE
#define LEAF (FUNCTIONS - 1)
#define SHALLOW 12
#define DEEP 150
#define CALL_SIZE 5
#define MAX_DEPTH (DEEP + 2 * FUNCTIONS)

enum kind {
    PLAIN,
    BRANCH,
    JUMP,
    SWITCH,
    READ_IP,
    SYSCALL,
    CALL,
    INDIRECT_CALL,
    THUNK_CALL,
    TAIL_CALL,
    BRANCH_TAIL_CALL,
    INDIRECT_TAIL_CALL,
    RETURN,
    RESTART, /* ends the outermost function, which never returns */
};

static void choose(struct machine *machine, unsigned function, unsigned at, uint64_t *seed)
{
    static const uint8_t common[] = { PLAIN, PLAIN,  PLAIN, BRANCH, BRANCH, BRANCH,       BRANCH,
                                      JUMP,  SWITCH, CALL,  CALL,   RETURN, INDIRECT_CALL };
    uint8_t kind = draw(seed, 5) ? common[draw(seed, sizeof common)] : (uint8_t)draw(seed, RESTART);
    if ((function == LEAF && kind >= CALL) || (!function && kind >= TAIL_CALL))
        kind = function ? PLAIN : INDIRECT_CALL;
    if (at == SIZE - 1)
        kind = function ? RETURN : RESTART;
    /* Direct calls and jumps lead forward only, so every loop has a branch that can end it. */
    uint64_t target = kind >= CALL && function < LEAF ? function + 1 + draw(seed, LEAF - function)
                      : kind == JUMP                  ? at + 1 + draw(seed, SIZE - 1 - at)
                                                      : draw(seed, SIZE);
    machine->code[function][at].kind = kind == BRANCH && target == at + 1 ? PLAIN : kind;
    machine->code[function][at].target = (uint16_t)target;
}

static void write_instruction(struct pta_buffer *text, unsigned function, unsigned at, uint8_t kind,
                              unsigned target)
{
    static const char *const plain[] = { "nop", "endbr64", "movabs $0xc3e8c3e8c3e8, %rax",
                                         "vpaddd %zmm1, %zmm2, %zmm3", "rep movsb" };
    static const char *const forms[] = { [BRANCH] = "jne",
                                         [JUMP] = "jmp",
                                         [SWITCH] = "notrack jmp *%rax",
                                         [READ_IP] = "call .+5",
                                         [SYSCALL] = "syscall",
                                         [CALL] = "call",
                                         [INDIRECT_CALL] = "call *8(%r11)",
                                         [THUNK_CALL] = "call pass",
                                         [TAIL_CALL] = ".byte 0xf2; jmp",
                                         [BRANCH_TAIL_CALL] = "js",
                                         [INDIRECT_TAIL_CALL] = "jmp *%r8",
                                         [RETURN] = "ret",
                                         [RESTART] = "jmp *%rdx" };
    pta_buffer_printf(text, ".L%u_%u: %s", function, at,
                      kind == PLAIN ? plain[target % PTA_COUNT(plain)] : forms[kind]);
    if (kind == BRANCH || kind == JUMP)
        pta_buffer_printf(text, " .L%u_%u", function, target);
    else if (kind == CALL || kind == TAIL_CALL || kind == BRANCH_TAIL_CALL)
        pta_buffer_printf(text, " f%u", target);
    pta_buffer_text(text, "\n");
}

void machine_build(struct machine *machine, struct workshop *shop, uint64_t seed)
{
    char name[32];
    snprintf(name, sizeof name, "machine%u.so", (unsigned)seed);
    struct pta_buffer text = { 0 };
    pta_buffer_text(&text, ".section .note.GNU-stack,\"\"\n.text\n");
    for (unsigned f = 0; f < FUNCTIONS; f++) {
        pta_buffer_printf(&text, ".type f%u,@function\nf%u:\n", f, f);
        for (unsigned at = 0; at < SIZE; at++) {
            choose(machine, f, at, &seed);
            write_instruction(&text, f, at, machine->code[f][at].kind, machine->code[f][at].target);
        }
        pta_buffer_printf(&text, ".size f%u,.-f%u\n", f, f);
    }
    pta_buffer_text(&text, ".type pass,@function\npass: call 2f\n1: pause\nlfence\njmp 1b\n"
                           "2: mov %rax,(%rsp)\nret\n.size pass,.-pass\n"
                           ".data\n.globl table\ntable:\n");
    for (unsigned i = 0; i < FUNCTIONS * SIZE; i++)
        pta_buffer_printf(&text, ".quad .L%u_%u\n", i / SIZE, i % SIZE);
    pta_buffer_printf(&text, ".quad 1b\n");
    workshop_build(shop, name, "-nostdlib -x assembler", text.bytes);
    pta_buffer_free(&text);
    workshop_map(shop, name);
    machine->addresses = (const uint64_t *)workshop_address(shop, "table");
    for (unsigned f = 0; f < FUNCTIONS; f++)
        machine->functions[f] = workshop_symbol(shop, machine->addresses[f * SIZE]).function;
}

struct cpu {
    const struct machine *machine;
    struct machine_run *run;
    uint64_t seed;
    unsigned at; /* function * SIZE + instruction */
    unsigned returns[MAX_DEPTH], depth, wanted_depth;
};

static uint64_t ip_of(const struct cpu *cpu)
{
    return cpu->machine->addresses[cpu->at];
}

static bool is_traced(const struct cpu *cpu)
{
    const struct pta_pt_config *config = &cpu->run->tracer.habits.config;
    bool traced = !config->filtered;
    for (unsigned i = 0; i < PTA_PT_FILTERS; i++)
        traced |= ip_of(cpu) >= config->filters[i].start && ip_of(cpu) < config->filters[i].end;
    return traced;
}

static void enter(struct cpu *cpu, unsigned function)
{
    cpu->at = function * SIZE;
    struct machine_run *run = cpu->run;
    if (!is_traced(cpu))
        return;
    assert_true(pta_array_reserve(&run->calls, run->calls.count + 1));
    run->calls.items[run->calls.count++] =
        (struct true_call){ cpu->machine->functions[function], cpu->depth };
}

static void call(struct cpu *cpu, unsigned function)
{
    cpu->returns[cpu->depth++] = ++cpu->at;
    enter(cpu, function);
}

static void visit_kernel(struct cpu *cpu, bool interrupted)
{
    struct machine_run *run = cpu->run;
    uint64_t ticks = 1 + draw(&cpu->seed, 4000);
    if (!is_traced(cpu))
        return;
    tracer_leave(&run->tracer, interrupted ? ip_of(cpu) : 0);
    if (ticks % 4)
        tracer_pass(&run->tracer, ticks);
    else
        tracer_sleep(&run->tracer, ticks);
    if (interrupted && run->tracer.habits.interrupt_sleep)
        tracer_sleep(&run->tracer, run->tracer.habits.interrupt_sleep);
    if (interrupted) {
        uint64_t *addresses = calloc(cpu->depth + 1, sizeof *addresses);
        assert_true(pta_array_reserve(&run->anchors, run->anchors.count + 1));
        addresses[0] = ip_of(cpu);
        for (unsigned i = 1; i <= cpu->depth; i++)
            addresses[i] = cpu->machine->addresses[cpu->returns[cpu->depth - i]] - 1;
        run->anchors.items[run->anchors.count++] =
            (struct pta_anchor){ run->tracer.tsc, addresses, cpu->depth + 1, true };
    }
    tracer_enter(&run->tracer, ip_of(cpu));
}

static void execute(struct cpu *cpu, unsigned kind, bool taken)
{
    unsigned function = cpu->at / SIZE;
    unsigned target = cpu->machine->code[function][cpu->at % SIZE].target;
    unsigned any = cpu->depth < cpu->wanted_depth ? 1 + (unsigned)draw(&cpu->seed, 6) : LEAF;
    if ((kind == BRANCH && taken) || kind == JUMP)
        cpu->at = function * SIZE + target;
    else if (kind == SWITCH || kind == RESTART)
        cpu->at = function * SIZE + (unsigned)draw(&cpu->seed, SIZE);
    else if (kind >= CALL && kind <= THUNK_CALL)
        call(cpu, kind == CALL ? target : any);
    else if (kind == TAIL_CALL || (kind == BRANCH_TAIL_CALL && taken))
        enter(cpu, target);
    else if (kind == INDIRECT_TAIL_CALL)
        enter(cpu, any == function ? LEAF : any);
    else if (kind == RETURN)
        cpu->at = cpu->returns[--cpu->depth];
    else
        cpu->at++;
}

/* The packets of an instruction that has run, all within traced code. */
static void trace(struct cpu *cpu, unsigned kind, bool taken)
{
    struct machine_run *run = cpu->run;
    struct tracer *tracer = &run->tracer;
    if (kind >= CALL && kind <= THUNK_CALL)
        tracer_call(tracer, cpu->machine->addresses[cpu->returns[cpu->depth - 1]]);
    if (kind == THUNK_CALL) {
        run->instructions += 3;
        run->call_instructions++;
        run->return_instructions++;
        tracer_call(tracer, cpu->machine->addresses[FUNCTIONS * SIZE]);
    }
    if (kind == BRANCH || kind == BRANCH_TAIL_CALL)
        tracer_branch(tracer, taken);
    else if (kind == RETURN || kind == THUNK_CALL)
        tracer_return(tracer, ip_of(cpu));
    else if (kind == SWITCH || kind == RESTART || kind == INDIRECT_CALL ||
             kind == INDIRECT_TAIL_CALL)
        tracer_jump(tracer, ip_of(cpu));
    else if (kind == SYSCALL)
        visit_kernel(cpu, false);
}

/* No filter holds the thunk. */
static void step(struct cpu *cpu)
{
    struct machine_run *run = cpu->run;
    struct tracer *tracer = &run->tracer;
    unsigned kind = cpu->machine->code[cpu->at / SIZE][cpu->at % SIZE].kind;
    bool taken = !draw(&cpu->seed, 3), was_traced = is_traced(cpu);
    bool by_hidden_thunk = kind == THUNK_CALL && tracer->habits.config.filtered;
    execute(cpu, kind, taken);
    run->instructions += was_traced;
    run->call_instructions +=
        was_traced && (kind == READ_IP || (kind >= CALL && kind <= THUNK_CALL));
    run->return_instructions += was_traced && kind == RETURN;
    if (was_traced && is_traced(cpu) && !by_hidden_thunk) {
        trace(cpu, kind, taken);
        return;
    }
    bool direct = kind == CALL || kind == TAIL_CALL || by_hidden_thunk;
    uint64_t to =
        by_hidden_thunk ? cpu->machine->addresses[FUNCTIONS * SIZE] - CALL_SIZE : ip_of(cpu);
    if (was_traced)
        tracer_filter_out(tracer, direct && tracer->habits.skl014 ? 0 : to);
    if (is_traced(cpu))
        tracer_enter(tracer, ip_of(cpu));
}

struct machine_run machine_run(const struct machine *machine, struct habits habits, uint64_t seed,
                               size_t bytes, uint64_t overflow_odds)
{
    struct machine_run run = { .tracer = tracer_start(habits, seed) };
    struct cpu cpu = { .machine = machine, .run = &run, .seed = ~seed, .wanted_depth = SHALLOW };
    if (is_traced(&cpu))
        tracer_enter(&run.tracer, ip_of(&cpu));
    while (run.tracer.bytes.size < bytes || !is_traced(&cpu)) {
        step(&cpu);
        tracer_pass(&run.tracer, draw(&cpu.seed, 8));
        if (is_traced(&cpu))
            tracer_at(&run.tracer, ip_of(&cpu));
        if (!draw(&cpu.seed, 2000))
            cpu.wanted_depth = draw(&cpu.seed, 3) ? SHALLOW : DEEP;
        if (!draw(&cpu.seed, 1500))
            visit_kernel(&cpu, true);
        if (overflow_odds && !draw(&cpu.seed, overflow_odds)) {
            tracer_overflow(&run.tracer, ip_of(&cpu));
            run.overflows++;
        }
    }
    tracer_leave(&run.tracer, ip_of(&cpu));
    return run;
}

struct pta_window machine_window(const struct machine_run *run)
{
    return (struct pta_window){ .config = run->tracer.habits.config,
                                .bytes = (const uint8_t *)run->tracer.bytes.bytes,
                                .size = run->tracer.bytes.size };
}

void machine_run_free(struct machine_run *run)
{
    pta_array_each (anchor, &run->anchors)
        free((void *)anchor->addresses);
    pta_array_free(&run->anchors);
    pta_array_free(&run->calls);
    pta_buffer_free(&run->tracer.bytes);
}
