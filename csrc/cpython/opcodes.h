/* Classifies the opcodes that the bytecode analysis does not follow one by one, by what they do to the value stack. */
#ifndef RT_OPCODES_H
#define RT_OPCODES_H

#include "compat.h"

/* How many values on top of the stack are new after the instruction, or -1 if the opcode is not listed.
 * `effect` is the change in the stack's depth. */
static inline int opcode_results(int opcode, int effect)
{
    switch (opcode) {
    case COPY_FREE_VARS: case DELETE_GLOBAL: case DELETE_NAME: case DICT_MERGE: case DICT_UPDATE: case END_ASYNC_FOR:
    case END_FOR: case LIST_APPEND: case LIST_EXTEND: case MAKE_CELL: case MAP_ADD: case POP_EXCEPT: case POP_ITER:
    case RAISE_VARARGS: case RERAISE: case RETURN_CONST: case RETURN_VALUE: case SETUP_ANNOTATIONS: case SET_ADD:
    case SET_UPDATE:
        return 0;
    case BINARY_SLICE: case BUILD_LIST: case BUILD_MAP: case BUILD_SET: case BUILD_SLICE: case BUILD_STRING:
    case BUILD_TUPLE: case CALL_INTRINSIC_1: case CALL_INTRINSIC_2: case CHECK_EXC_MATCH: case COMPARE_OP:
    case CONTAINS_OP: case END_SEND: case FOR_ITER: case GET_AITER: case GET_ANEXT: case GET_AWAITABLE:
    case GET_LEN: case GET_YIELD_FROM_ITER: case IMPORT_FROM: case IMPORT_NAME: case IS_OP: case LOAD_BUILD_CLASS:
    case LOAD_FROM_DICT_OR_DEREF: case LOAD_FROM_DICT_OR_GLOBALS: case LOAD_LOCALS: case MAKE_FUNCTION: case MATCH_CLASS:
    case MATCH_KEYS: case MATCH_MAPPING: case MATCH_SEQUENCE: case PUSH_NULL: case RETURN_GENERATOR: case SEND:
    case UNARY_INVERT: case UNARY_NEGATIVE: case UNARY_NOT: case WITH_EXCEPT_START: case YIELD_VALUE:
#if RT_313
    case CONVERT_VALUE: case FORMAT_SIMPLE: case FORMAT_WITH_SPEC: case SET_FUNCTION_ATTRIBUTE: case TO_BOOL:
#else
    case FORMAT_VALUE: case LOAD_CLOSURE:
#endif
#if RT_314
    case BUILD_INTERPOLATION: case BUILD_TEMPLATE: case LOAD_COMMON_CONSTANT:
#else
    case BUILD_CONST_KEY_MAP: case LOAD_ASSERTION_ERROR:
#endif
        return 1;
    case CHECK_EG_MATCH: case CLEANUP_THROW: case PUSH_EXC_INFO:
#if RT_314
    case LOAD_SPECIAL:
#else
    case BEFORE_ASYNC_WITH: case BEFORE_WITH:
#endif
        return 2;
    case GET_ITER: case UNPACK_EX: case UNPACK_SEQUENCE:
        return effect + 1;
    default:
        return -1;
    }
}

#endif
