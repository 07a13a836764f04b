#include "tests/model/tool/instrument.h"

#include "tests/model/tool/clock.h"
#include "tests/model/tool/counters.h"
#include "tests/model/tool/thread.h"
#include "tests/model/tool/valgrind_core.h"

#include <pub_tool_oset.h>

#include <pub_tool_machine.h>

enum {
    NOT_A_BRANCH = -1,
    RDPMC_LENGTH = 2
};

/* A block being copied, and the instruction that the copy has reached. */
struct builder {
    IRSB *out;
    uint64_t ip, length;
    uint64_t done; /* earlier instructions that `executed` does not include yet */
    uint64_t left; /* instructions after this one */
    int branch;
    bool counted; /* it is a branch, and has been reported */
};

static OSet *breakpoints;

void instrument_breakpoint(uint64_t address)
{
    if (!breakpoints)
        breakpoints = VG_(OSetWord_Create)(VG_(malloc), "ptmodel", VG_(free));
    if (VG_(OSetWord_Contains)(breakpoints, address))
        return;
    VG_(OSetWord_Insert)(breakpoints, address);
    VG_(discard_translations)(address, 1, "ptmodel");
}

static bool is_prefix(uint8_t byte)
{
    return (byte & 0xf0) == 0x40 || (byte & 0xe7) == 0x26 || (byte & 0xfc) == 0x64 ||
           (byte & 0xfe) == 0xf2;
}

/* A conditional branch is reported as BRANCH_TAKEN. */
static int classify(const uint8_t *code)
{
    while (is_prefix(*code))
        code++;
    if ((code[0] & 0xf0) == 0x70 || (code[0] & 0xfc) == 0xe0 ||
        (code[0] == 0x0f && (code[1] & 0xf0) == 0x80))
        return BRANCH_TAKEN;
    if (code[0] == 0xe8)
        return BRANCH_CALL;
    if (code[0] == 0xe9 || code[0] == 0xeb)
        return BRANCH_JUMP;
    if (code[0] == 0xc2 || code[0] == 0xc3)
        return BRANCH_RETURN;
    if (code[0] == 0xff && (code[1] >> 3 & 7) == 2)
        return BRANCH_INDIRECT_CALL;
    if (code[0] == 0xff && (code[1] >> 3 & 7) == 4)
        return BRANCH_INDIRECT_JUMP;
    return NOT_A_BRANCH;
}

static IRExpr *number(uint64_t value)
{
    return IRExpr_Const(IRConst_U64(value));
}

static IRExpr *compute(struct builder *builder, IRExpr *expression)
{
    IRTemp result = newIRTemp(builder->out->tyenv, typeOfIRExpr(builder->out->tyenv, expression));
    addStmtToIRSB(builder->out, IRStmt_WrTmp(result, expression));
    return IRExpr_RdTmp(result);
}

static IRExpr *load(struct builder *builder, const uint64_t *variable)
{
    return compute(builder, IRExpr_Load(Iend_LE, Ity_I64, number(ADDRESS(variable))));
}

static void add_executed(struct builder *builder, IRExpr *count)
{
    IRExpr *sum = compute(builder, IRExpr_Binop(Iop_Add64, load(builder, &executed), count));
    addStmtToIRSB(builder->out, IRStmt_Store(Iend_LE, number(ADDRESS(&executed)), sum));
}

/* A repeated string instruction jumps to itself, and counts only when it moves on. */
static IRExpr *count_when_leaving_for(const struct builder *builder, uint64_t target)
{
    return number(builder->done + (target != builder->ip));
}

static IRDirty *call(struct builder *builder, void *helper, IRExpr **arguments)
{
    IRDirty *dirty = unsafeIRDirty_0_N(0, "ptmodel", helper, arguments);
    dirty->mFx = Ifx_Modify;
    dirty->mAddr = number(ADDRESS(&executed));
    dirty->mSize = sizeof executed;
    addStmtToIRSB(builder->out, IRStmt_Dirty(dirty));
    return dirty;
}

static IRDirty *call_with_registers(struct builder *builder,
                                    void (*helper)(VexGuestAMD64State *, uint64_t, uint64_t))
{
    IRDirty *dirty = call(
        builder, helper, mkIRExprVec_3(IRExpr_GSPTR(), number(builder->ip), number(builder->done)));
    dirty->nFxState = 1;
    dirty->fxState[0].fx = Ifx_Modify;
    dirty->fxState[0].offset = GUEST(RAX);
    dirty->fxState[0].size = GUEST(RIP) - GUEST(RAX);
    dirty->fxState[0].nRepeats = 0;
    dirty->fxState[0].repeatLen = 0;
    return dirty;
}

static void add_checkpoint(struct builder *builder)
{
    IRExpr *limit = load(builder, &next_checkpoint);
    IRExpr *due = compute(builder, IRExpr_Binop(Iop_CmpLE64U, limit, load(builder, &executed)));
    call_with_registers(builder, on_checkpoint)->guard = due;
}

static void add_branch(struct builder *builder, IRExpr *target)
{
    IRExpr *after = number(builder->ip + builder->length);
    IRExpr *kind = number((uint64_t)builder->branch);
    if (builder->branch == BRANCH_TAKEN)
        kind = compute(
            builder,
            IRExpr_Unop(Iop_1Uto64, compute(builder, IRExpr_Binop(Iop_CmpNE64, target, after))));
    add_executed(builder, number(builder->done + 1));
    builder->counted = true;
    IRExpr *wanted =
        compute(builder, IRExpr_Binop(Iop_CmpNE64, load(builder, &branches_wanted), number(0)));
    IRExpr *sp = compute(builder, IRExpr_Get(GUEST(RSP), Ity_I64));
    call(builder, on_branch, mkIRExprVec_5(kind, number(builder->ip), after, target, sp))->guard =
        wanted;
}

static void set_edx_eax(VexGuestAMD64State *state, uint64_t value)
{
    state->guest_RAX = (uint32_t)value;
    state->guest_RDX = value >> 32;
}

static uint64_t on_rdtsc(uint64_t done)
{
    executed += done;
    uint64_t tsc = clock_tsc();
    executed -= done;
    return tsc;
}

static void after_rdtscp(VexGuestAMD64State *state, uint64_t ip, uint64_t done)
{
    (void)ip;
    set_edx_eax(state, on_rdtsc(done));
}

static void on_rdpmc(VexGuestAMD64State *state, uint64_t ip, uint64_t done)
{
    (void)ip;
    executed += done;
    set_edx_eax(state, counters_rdpmc(current, (uint32_t)state->guest_RCX));
    executed -= done;
}

static uint32_t cpuid_leaf;

static void before_cpuid(VexGuestAMD64State *state, uint64_t ip, uint64_t done)
{
    (void)ip, (void)done;
    cpuid_leaf = (uint32_t)state->guest_RAX;
}

/* Valgrind already poses as an Intel CPU, with the instruction sets that it can run. */
static void after_cpuid(VexGuestAMD64State *state, uint64_t ip, uint64_t done)
{
    enum {
        FAMILY = 6,
        HAS_PT = 1 << 25,
        INVARIANT_TSC = 1 << 8
    };
    (void)ip, (void)done;
    if (cpuid_leaf == 1)
        state->guest_RAX = (profile.model & 0xf0U) << 12 | FAMILY << 8 |
                           (profile.model & 0xfU) << 4 | profile.stepping;
    else if (cpuid_leaf == 7 && state->guest_RBX)
        state->guest_RBX |= HAS_PT;
    else if (cpuid_leaf == 0x80000007)
        state->guest_RDX |= INVARIANT_TSC;
}

static void copy_helper_call(struct builder *builder, IRStmt *statement)
{
    const IRDirty *dirty = statement->Ist.Dirty.details;
    const char *name = dirty->cee->name;
    if (VG_(strcmp)(name, "amd64g_dirtyhelper_RDTSC") == 0) {
        call(builder, on_rdtsc, mkIRExprVec_1(number(builder->done)))->tmp = dirty->tmp;
        return;
    }
    bool cpuid = VG_(strstr)(name, "_CPUID") != NULL;
    if (cpuid)
        call_with_registers(builder, before_cpuid);
    addStmtToIRSB(builder->out, statement);
    if (cpuid)
        call_with_registers(builder, after_cpuid);
    else if (VG_(strstr)(name, "_RDTSCP"))
        call_with_registers(builder, after_rdtscp);
}

static void add_side_exit(struct builder *builder, const IRStmt *exit)
{
    uint64_t target = exit->Ist.Exit.dst->Ico.U64;
    IRExpr *guard = exit->Ist.Exit.guard;
    if (builder->branch == BRANCH_TAKEN) {
        /* Unlike other branches, loop and jrcxz don't end their block. */
        IRExpr *otherwise =
            builder->left ? number(builder->ip + builder->length) : builder->out->next;
        add_branch(builder, compute(builder, IRExpr_ITE(guard, number(target), otherwise)));
    } else {
        add_executed(builder,
                     compute(builder, IRExpr_ITE(guard, count_when_leaving_for(builder, target),
                                                 number(0))));
    }
}

static void add_final_exit(struct builder *builder)
{
    IRSB *out = builder->out;
    const uint8_t *code = (const uint8_t *)builder->ip;
    if (out->jumpkind == Ijk_NoDecode && code[0] == 0x0f && code[1] == 0x33) {
        call_with_registers(builder, on_rdpmc);
        out->jumpkind = Ijk_Boring;
        out->next = number(builder->ip + RDPMC_LENGTH);
    }
    if (builder->branch != NOT_A_BRANCH)
        add_branch(builder, out->next);
    else
        add_executed(builder,
                     count_when_leaving_for(builder, out->next->tag == Iex_Const
                                                         ? out->next->Iex.Const.con->Ico.U64
                                                         : 0));
}

/* Counts the instructions, and picks by the block's address the one that interrupts strike at. */
static uint64_t pick_checkpoint(struct builder *builder, const IRSB *block)
{
    uint64_t hash = 0;
    for (Int i = 0; i < block->stmts_used; i++)
        if (block->stmts[i]->tag == Ist_IMark && builder->left++ == 0)
            hash = block->stmts[i]->Ist.IMark.addr * 0x9e3779b97f4a7c15ULL >> 32;
    return builder->left ? hash % builder->left : 0;
}

static void end_inner_instruction(struct builder *builder)
{
    tl_assert2(builder->branch <= BRANCH_TAKEN, "a jump inside a block, at %#lx", builder->ip);
    /* Valgrind removes an exit that it can prove is not taken. */
    if (builder->branch == BRANCH_TAKEN && !builder->counted)
        add_branch(builder, number(builder->ip + builder->length));
    builder->done = builder->counted ? 0 : builder->done + 1;
    builder->counted = false;
}

static void begin_instruction(struct builder *builder, IRStmt *mark, uint64_t checkpoint)
{
    if (builder->ip)
        end_inner_instruction(builder);
    builder->ip = mark->Ist.IMark.addr;
    builder->length = mark->Ist.IMark.len;
    builder->branch = builder->length ? classify((const uint8_t *)builder->ip) : NOT_A_BRANCH;
    addStmtToIRSB(builder->out, mark);
    if (--builder->left == checkpoint)
        add_checkpoint(builder);
    if (breakpoints && VG_(OSetWord_Contains)(breakpoints, builder->ip))
        call_with_registers(builder, on_breakpoint);
}

IRSB *instrument_block(const IRSB *block)
{
    struct builder builder = { .out = deepCopyIRSBExceptStmts(block) };
    uint64_t checkpoint = pick_checkpoint(&builder, block);
    for (Int i = 0; i < block->stmts_used; i++) {
        IRStmt *statement = block->stmts[i];
        if (statement->tag == Ist_IMark) {
            begin_instruction(&builder, statement, checkpoint);
        } else if (statement->tag == Ist_Dirty) {
            copy_helper_call(&builder, statement);
        } else {
            if (statement->tag == Ist_Exit && builder.ip)
                add_side_exit(&builder, statement);
            addStmtToIRSB(builder.out, statement);
        }
    }
    if (builder.ip && !builder.counted)
        add_final_exit(&builder);
    return builder.out;
}
