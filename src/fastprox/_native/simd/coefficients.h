/* Written by tools/coefficients.py. Lowest power first. */
#pragma once

#define FP_MILLS_PIVOT 4.0

/* (exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2; error 1.0e-16. */
static const double FP_EXP_TAIL[10] = {
    0x1.0000000000001p-1, 0x1.5555555555556p-3, 0x1.5555555553d64p-5, 0x1.11111111109b4p-7,
    0x1.6c16c1788b646p-10, 0x1.a01a01a7c3d59p-13, 0x1.a019b90eefe8ep-16, 0x1.71de0daf7a6ccp-19,
    0x1.2891834686c7ep-22, 0x1.af38a71a18cb9p-26,
};

/* tanh(r / 2) / r, for z = r^2, as (c0 + c1 z + c2 z^2) / (c3 + c4 z + z^2); error 2.4e-18. */
static const double FP_TANH[5] = {
    0x1.f827293ca3dbbp+8, 0x1.c016604ea12ebp+3, 0x1.10f1460fd1332p-5, 0x1.f827293ca3dbbp+9,
    0x1.c01fb3916ad53p+6,
};

/* 2^t for |t| <= 1/2; error 2.8e-6. */
static const double FP_ROUGH_EXP2[5] = {
    0x1.0000000000000p+0, 0x1.62e0c2faa2d86p-1, 0x1.ebfa4b174fc27p-3, 0x1.ca1ce22bd89aap-5,
    0x1.3cbf6052845e6p-7,
};

/* (2 atanh(s) / s - 2) / z for z = s^2 <= (3 - sqrt(8))^2; error 3.1e-16. */
static const double FP_LOG_TAIL[7] = {
    0x1.5555555555558p-1, 0x1.99999999952d8p-2, 0x1.2492492df26cep-2, 0x1.c71c62e40b94ep-3,
    0x1.7462b5152e8a6p-3, 0x1.39fe52a20dc69p-3, 0x1.2b58f4c8d5f63p-3,
};

/* sin(pi t / 2) / t for z = t^2 <= 1/4; error 4.9e-18. */
static const double FP_SINE[7] = {
    0x1.921fb54442d18p+0, -0x1.4abbce625be41p-1, 0x1.466bc677587f8p-4, -0x1.32d2cce2e5b19p-8,
    0x1.50782fda12d96p-13, -0x1.e30071afc3e59p-19, 0x1.e3f38399551bfp-25,
};

/* cos(pi t / 2) for z = t^2 <= 1/4; error 4.7e-17. */
static const double FP_COSINE[7] = {
    0x1.0000000000000p+0, -0x1.3bd3cc9be458bp+0, 0x1.03c1f081b0780p-2, -0x1.55d3c7dbfd139p-6,
    0x1.e1f4fb60281f6p-11, -0x1.a6c9c1be9eb49p-16, 0x1.f3dbcea61b1a4p-22,
};

/* (s + 1) Phi(-s) exp(s^2 / 2) in q = (s - pivot) / (s + pivot); error 1.3e-17. */
static const double FP_MILLS[25] = {
    0x1.e361ea6fba141p-2, -0x1.8c18f2086e361p-4, 0x1.cabd72a60f88bp-7, 0x1.d4969f10e2582p-6,
    -0x1.07c3c2582b774p-5, 0x1.25dd7205b9c01p-6, -0x1.47d5fc74e1b39p-8, -0x1.2b7f5d0a8fd91p-12,
    0x1.6c538343fe77dp-11, -0x1.8c11cecd65ca0p-14, -0x1.707bc2b876f33p-14, 0x1.6486058376783p-16,
    0x1.c94242724399ap-17, -0x1.ccd2c1fbeb602p-19, -0x1.5ee4d3a268fe3p-19, 0x1.b4c31aaa42dd1p-22,
    0x1.29d5bab677ce7p-21, -0x1.6321763e73d93p-30, -0x1.eb50933aab9a1p-24, -0x1.3369710593536p-26,
    0x1.5b2dc949385dep-26, 0x1.772a515ad88dcp-28, -0x1.6548052479106p-29, -0x1.7259b3f479ea4p-31,
    0x1.825d1c11a3a63p-33,
};

/* -Phi^-1(p) / t in t = sqrt(-log p) - sqrt(log 2): the numerator; error 1.2e-16. */
static const double FP_QUANTILE_ABOVE[12] = {
    0x1.0b1fb360e3a98p+1, 0x1.0d9244a573a01p+3, 0x1.c10b0100f8fe0p+3, 0x1.95ac65871e81ep+3,
    0x1.b8b5155106b8ep+2, 0x1.2c9c75bfc78b8p+1, 0x1.01b9e6d872e02p-1, 0x1.0ac92b4bec5d6p-4,
    0x1.357894444a026p-8, 0x1.69841987e0500p-13, 0x1.683d857833fc5p-19, 0x1.ae77f558af7f0p-27,
};

/* Its denominator; error 1.2e-16. */
static const double FP_QUANTILE_BELOW[12] = {
    0x1.0000000000000p+0, 0x1.1131748e4f5edp+2, 0x1.e1b16ccfc92e0p+2, 0x1.cbc1f254042fep+2,
    0x1.0693b49d47bc1p+2, 0x1.76757c05e7d1dp+0, 0x1.4e0920a6936abp-2, 0x1.65932ea1be7f3p-5,
    0x1.a941bb6d07543p-9, 0x1.f8cc64490e2ecp-14, 0x1.fb7ad9d5d136fp-20, 0x1.30630a14fe52ep-27,
};

/* The ziggurat: where its base ends, and the area of each layer under exp(-x^2 / 2). */
#define FP_LAYERS 2048
#define FP_BASE_EDGE 0x1.0dd903462b3f1p+2
#define FP_LAYER_AREA 0x1.412ea7ab08321p-11
